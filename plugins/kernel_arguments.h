// What the CUDA kernel is launched with. dali_jigsaw/native/launcher.py packs the same.
#pragma once

#include "plan.h"

namespace jigsaw {

constexpr int kBlockSize = 256;

// Every pointer is to device memory. There is one block for each tile, in the output's order.
struct CutArguments {
  const int32_t *plans;
  const Patch *sources;  // one for each tile
  int32_t *scratch;
  void *out;
  int64_t scratch_words;  // for each tile: the most that ScratchWords gives for any of them
  Geometry geometry;
};

// A filter has a row for each output pixel: its first tap, its count of taps, and their weights.
JIGSAW_HD int64_t FilterPitch(const Axis &axis) { return 2 + axis.MostTaps(); }

// Room for a tile's two filters, and then for its resized pixels.
JIGSAW_HD int64_t ScratchWords(const int32_t *plan, int slot, int tile) {
  if (!NeedsResize(plan)) return 0;
  const Box box = TileBox(plan, slot, tile);
  return box.width * FilterPitch(Across(plan)) + box.height * FilterPitch(Down(plan)) +
         (3 * box.height * box.width + 3) / 4;
}

}  // namespace jigsaw
