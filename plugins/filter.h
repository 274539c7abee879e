// Antialiased bilinear resampling in Pillow's fixed-point arithmetic: 22-bit weights, across and
// then down, with 8 bits between the passes. Shared by the CPU operator and the CUDA kernel.
#pragma once

#include "tile_math.h"

namespace jigsaw {

constexpr int kWeightBits = 22;
constexpr int32_t kOneHalf = 1 << (kWeightBits - 1);

struct Span {
  int first, count;
};

// One axis of an image, whose `size` pixels become `resized` pixels.
class Axis {
 public:
  JIGSAW_HD Axis(int size, int resized)
      : size_(size),
        scale_(static_cast<double>(size) / resized),
        reach_(scale_ > 1 ? scale_ : 1),
        inverse_(1 / reach_) {}

  JIGSAW_HD int MostTaps() const { return 2 * static_cast<int>(ceil(reach_)) + 1; }

  // The input pixels that make the output pixel `at`.
  JIGSAW_HD Span Taps(int at) const {
    const int low = static_cast<int>(Centre(at) - reach_ + 0.5);
    const int high = static_cast<int>(Centre(at) + reach_ + 0.5);
    const int first = low > 0 ? low : 0;
    return {first, (high < size_ ? high : size_) - first};
  }

  // The input pixels that make a run of output pixels.
  JIGSAW_HD Span Taps(Span outputs) const {
    const Span first = Taps(outputs.first), last = Taps(outputs.first + outputs.count - 1);
    return {first.first, last.first + last.count - first.first};
  }

  // Writes a weight for each tap of the output pixel `at`.
  JIGSAW_HD Span Weights(int at, int32_t *weights) const {
    const Span taps = Taps(at);
    double total = 0;
    for (int tap = 0; tap < taps.count; tap++) total += Triangle(at, taps.first + tap);
    for (int tap = 0; tap < taps.count; tap++)
      weights[tap] =
          static_cast<int32_t>(0.5 + Triangle(at, taps.first + tap) / total * (1 << kWeightBits));
    return taps;
  }

 private:
  JIGSAW_HD double Centre(int at) const { return (at + 0.5) * scale_; }

  JIGSAW_HD double Triangle(int at, int input) const {
    const double weight = 1 - fabs((input - Centre(at) + 0.5) * inverse_);
    return weight > 0 ? weight : 0;
  }

  int size_;
  double scale_, reach_, inverse_;
};

}  // namespace jigsaw
