// Blurs and solarises one tile on the CPU, in loops that the compiler vectorises.
#pragma once

#include <algorithm>
#include <vector>

#include "plan.h"

namespace jigsaw {

// Holds a thread's working memory from one tile to the next.
class CpuEffects {
 public:
  // In place, on the tile's three planes.
  void Apply(Effects effects, Size tile, uint8_t *planes) {
    const int area = tile.Area();
    for (int c = 0; c < 3 && effects.radius > 0; c++) Blur(effects, tile, planes + c * area);
    if (effects.solarize)
      for (int at = 0; at < 3 * area; at++) planes[at] = Solarized(planes[at]);
  }

 private:
  // Each pass works on a copy with reflected margins, as one long run of levels.
  void Blur(Effects effects, Size tile, uint8_t *plane) {
    const auto [height, width] = tile;
    const int radius = effects.radius, pitch = width + 2 * radius;
    padded_.resize(std::max(height * pitch, (height + 2 * radius) * width));
    across_.resize(height * pitch);
    for (int y = 0; y < height; y++) {
      const uint8_t *in = plane + y * width;
      uint8_t *row = &padded_[y * pitch + radius];
      memcpy(row, in, width);
      for (int x = 1; x <= radius; x++) {
        row[-x] = in[Reflected(-x, width)];
        row[width - 1 + x] = in[Reflected(width - 1 + x, width)];
      }
    }
    Pass(effects, &padded_[radius], 1, height * pitch - 2 * radius, across_.data());
    for (int y = 0; y < height + 2 * radius; y++)
      memcpy(&padded_[y * width], &across_[Reflected(y - radius, height) * pitch], width);
    Pass(effects, &padded_[radius * width], width, height * width, plane);
  }

  // Each level's neighbours lie `step` apart.
  void Pass(Effects effects, const uint8_t *__restrict in, int step, int count, uint8_t *__restrict out) {
    sums_.resize(count);
    uint32_t *__restrict sums = sums_.data();
    const uint16_t centre = effects.weights[0];
    for (int at = 0; at < count; at++) sums[at] = uint32_t{centre} * uint16_t{in[at]};
    for (int tap = 1; tap <= effects.radius; tap++) {
      const uint16_t weight = effects.weights[tap];
      const uint8_t *before = in - tap * step, *after = in + tap * step;
      for (int at = 0; at < count; at++)
        sums[at] += uint32_t{weight} * static_cast<uint16_t>(before[at] + after[at]);
    }
    for (int at = 0; at < count; at++) out[at] = BlurredLevel(sums[at]);
  }

  std::vector<uint8_t> padded_, across_;
  std::vector<uint32_t> sums_;
};

}  // namespace jigsaw
