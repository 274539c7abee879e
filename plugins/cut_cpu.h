// Carries out one sample's plan on the CPU. No DALI, so that it can run under sanitizers.
#pragma once

#include "resample.h"

namespace jigsaw {

// One for each thread.
class CpuCutter {
 public:
  // Writes [slots, 3, tile, tile]. The vector instructions are chosen here and not when compiling,
  // because unlike machines may share the built library.
  template <typename Out>
  void Cut(const int32_t *plan, Geometry geometry, Image image, Out *out) {
#ifdef JIGSAW_AVX2
    if (__builtin_cpu_supports("avx2")) return CutAvx2(plan, geometry, image, out);
#endif
    CutWith<PortableRows>(plan, geometry, image, out);
  }

  template <typename Rows, typename Out>
  void CutWith(const int32_t *plan, Geometry geometry, Image image, Out *out) {
    CheckPlan(plan, geometry, image);
    const int tile = geometry.tile, area = tile * tile;
    values_.resize(area);
    for (int slot = 0; slot < geometry.slots; slot++) {
      const Box box = Bounds(plan, slot, tile);
      const uint32_t *patch = resampler_.Patch<Rows>(plan, image, box);
      for (int channel = 0; channel < 3; channel++, out += area) {
        const int32_t *window = Window(plan, slot, channel);
        const size_t top = plan[kCropY] + window[0] - box.y, left = plan[kCropX] + window[1] - box.x;
        Extract(patch + top * box.width + left, box.width, tile, channel, plan[kGrey], plan[kFlip]);
        Write(geometry, channel, out);
      }
    }
  }

 private:
#ifdef JIGSAW_AVX2
  template <typename Out>
  JIGSAW_AVX2 __attribute__((flatten)) void CutAvx2(const int32_t *plan, Geometry geometry,
                                                    Image image, Out *out) {
    CutWith<Avx2Rows>(plan, geometry, image, out);
  }
#endif

  // The part of the resized image that holds all three channels' windows.
  static Box Bounds(const int32_t *plan, int slot, int tile) {
    const int32_t *w = Window(plan, slot, 0);
    auto [top, bottom] = std::minmax({w[0], w[2], w[4]});
    auto [left, right] = std::minmax({w[1], w[3], w[5]});
    return {plan[kCropY] + top, plan[kCropX] + left, bottom - top + tile, right - left + tile};
  }

  void Extract(const uint32_t *__restrict row, size_t pitch, int tile, int channel, bool grey,
               bool flip) {
    int32_t *__restrict values = values_.data();
    for (int y = 0; y < tile; y++, row += pitch, values += tile) {
      if (grey) {
        for (int x = 0; x < tile; x++) values[x] = Grey(row[x] & 255, row[x] >> 8 & 255, row[x] >> 16);
      } else {
        for (int x = 0; x < tile; x++) values[x] = row[x] >> (8 * channel) & 255;
      }
      if (flip) std::reverse(values, values + tile);
    }
  }

  template <typename Out>
  void Write(Geometry geometry, int channel, Out *__restrict out) const {
    const int32_t *__restrict values = values_.data();
    const int area = geometry.tile * geometry.tile;
    uint64_t sum = 0, squares = 0;
    if (geometry.normalize == Normalize::kTile) {
      for (int begin = 0; begin < area; begin += kMaxTile) {
        uint32_t part_sum = 0, part_squares = 0;
        for (int i = begin, end = std::min(area, begin + kMaxTile); i < end; i++) {
          part_sum += values[i];
          part_squares += values[i] * values[i];
        }
        sum += part_sum;
        squares += part_squares;
      }
    }
    const Affine affine = ChooseAffine(geometry.normalize, channel, sum, squares, area);
    for (int i = 0; i < area; i++) Store(out + i, Apply(affine, values[i]));
  }

  Resampler resampler_;
  std::vector<int32_t> values_;
};

}  // namespace jigsaw
