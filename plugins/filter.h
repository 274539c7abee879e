// Antialiased bilinear and bicubic resampling in Pillow's fixed-point arithmetic: 22-bit weights,
// across and then down, with 8 bits between the passes. Shared by the CPU operator and the kernel.
#pragma once

#include "tile_math.h"

namespace jigsaw {

constexpr int kWeightBits = 22;
constexpr int32_t kOneHalf = 1 << (kWeightBits - 1);

struct Span {
  int first, count;
};

// From a weighted sum. A bicubic filter has negative weights, so it may pass either end.
JIGSAW_HD int32_t ResampledLevel(int32_t sum) {
  const int32_t level = sum >> kWeightBits;
  return level < 0 ? 0 : level > 255 ? 255 : level;
}

// One axis of an image, whose `size` pixels become `resized` pixels.
class Axis {
 public:
  // At the same size either filter copies the pixels, and the bilinear one has fewer taps.
  JIGSAW_HD Axis(int size, int resized, bool bicubic)
      : size_(size),
        bicubic_(bicubic && size != resized),
        scale_(static_cast<double>(size) / resized),
        reach_((bicubic_ ? 2 : 1) * (scale_ > 1 ? scale_ : 1)),
        inverse_(scale_ > 1 ? 1 / scale_ : 1) {}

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
    for (int tap = 0; tap < taps.count; tap++) total += Curve(at, taps.first + tap);
    for (int tap = 0; tap < taps.count; tap++) {
      const double weight = Curve(at, taps.first + tap) / total * (1 << kWeightBits);
      weights[tap] = static_cast<int32_t>(weight < 0 ? weight - 0.5 : weight + 0.5);
    }
    return taps;
  }

 private:
  JIGSAW_HD double Centre(int at) const { return (at + 0.5) * scale_; }

  // A triangle, or Keys' cubic with a = -0.5.
  JIGSAW_HD double Curve(int at, int input) const {
    const double x = fabs((input - Centre(at) + 0.5) * inverse_);
    if (!bicubic_) return x < 1 ? 1 - x : 0;
    if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
  }

  int size_;
  bool bicubic_;
  double scale_, reach_, inverse_;
};

}  // namespace jigsaw
