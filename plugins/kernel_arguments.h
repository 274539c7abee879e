// What the CUDA kernel is launched with. tests/plugins/launcher.py packs the same.
#pragma once

#include "plan.h"

namespace jigsaw {

constexpr int kBlockSize = 256;
constexpr int kBandPixels = 8192;  // at most, so a band's sum of squares fits 32 bits

// The kernel is launched once for each pass that the geometry needs, in this order. Jitter, blur
// and normalisation need what other blocks have made, and only a launch waits for all blocks.
enum Pass { kCutPass, kPuzzleJitterPass, kTileJitterPass, kAcrossPass, kDownPass, kWritePass };

struct BandMoments {
  uint32_t sum[3], squares[3];
};

// Every pointer is to device memory. A block works on one band of a tile's rows: the whole of a
// small tile, or a part of a view. Blocks are in the order of the plans, slots and bands.
struct CutArguments {
  const int32_t *plans;
  const Patch *sources;  // one for each tile
  int32_t *scratch;
  uint8_t *levels;       // [tiles, 3, height, width], between the passes
  uint8_t *across;       // likewise, between a blur's two passes; only with effects
  BandMoments *moments;  // [blocks, kWritePass]: what each earlier pass left in the levels
  void *out;
  int64_t scratch_words;  // for each block: at least what ScratchWords gives for any of them
  int pass;
  Geometry geometry;
};

JIGSAW_HD bool IsNeeded(int pass, const Geometry &geometry) {
  if (pass == kPuzzleJitterPass) return geometry.puzzle_jitter;
  if (pass == kAcrossPass || pass == kDownPass) return geometry.effect_columns;
  return pass != kTileJitterPass || geometry.tile_jitter;
}

JIGSAW_HD int BandCount(Size tile) {
  const int most_rows = kBandPixels / tile.width;
  return (tile.height + most_rows - 1) / most_rows;
}

// The rows of a tile that are in one band.
JIGSAW_HD Span BandRows(Size tile, int band) {
  const int first = band * tile.height / BandCount(tile);
  return {first, (band + 1) * tile.height / BandCount(tile) - first};
}

// The rows of the mirrored window that these rows of a tile are made from.
JIGSAW_HD Span WindowRows(const Geometry &geometry, Span rows) {
  return ResizesWindow(geometry) ? WindowStep(geometry, rows).down.Taps(rows) : rows;
}

// The part of the crop that holds all three channels of these rows of a tile.
JIGSAW_HD Box BandBox(const int32_t *plan, const Geometry &geometry, int slot, Span tile_rows) {
  const Box box = TileBox(plan, slot, geometry.window);
  const Span rows = WindowRows(geometry, tile_rows);
  const int height = geometry.window.height;
  const int first = plan[kVerticalFlip] ? height - rows.first - rows.count : rows.first;
  return {box.y + first, box.x, box.height - height + rows.count, box.width};
}

// A filter has a row for each output pixel: its first tap, its count of taps, and their weights.
JIGSAW_HD int64_t FilterPitch(const Axis &axis) { return 2 + axis.MostTaps(); }

// Room for a step's two filters, and then for its pixels.
JIGSAW_HD int64_t StepWords(const Step &step) {
  const Box box = step.box;
  return box.width * FilterPitch(step.across) + box.height * FilterPitch(step.down) +
         (3 * box.height * box.width + 3) / 4;
}

JIGSAW_HD int64_t ScratchWords(const int32_t *plan, const Geometry &geometry, int slot, Span rows) {
  const Box in_crop = BandBox(plan, geometry, slot, rows);
  return (ResizesImage(plan) ? StepWords(ImageStep(plan, geometry, InResized(plan, geometry, in_crop))) : 0) +
         (ResizesCrop(plan, geometry) ? StepWords(CropStep(plan, geometry, in_crop)) : 0) +
         (ResizesWindow(geometry) ? StepWords(WindowStep(geometry, rows)) : 0);
}

}  // namespace jigsaw
