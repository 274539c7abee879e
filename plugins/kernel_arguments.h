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
  int64_t scratch_words;  // for each tile: at least what ScratchWords gives for any of them
  Geometry geometry;
};

// A filter has a row for each output pixel: its first tap, its count of taps, and their weights.
JIGSAW_HD int64_t FilterPitch(const Axis &axis) { return 2 + axis.MostTaps(); }

// Room for a step's two filters, and then for its pixels.
JIGSAW_HD int64_t StepWords(const Step &step) {
  const Box box = step.box;
  return box.width * FilterPitch(step.across) + box.height * FilterPitch(step.down) +
         (3 * box.height * box.width + 3) / 4;
}

JIGSAW_HD int64_t ScratchWords(const int32_t *plan, int slot, int tile) {
  const Box box = TileBox(plan, slot, tile);
  return (ResizesImage(plan) ? StepWords(ImageStep(plan, InResized(plan, box))) : 0) +
         (ResizesCrop(plan) ? StepWords(CropStep(plan, box)) : 0);
}

}  // namespace jigsaw
