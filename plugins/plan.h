// One puzzle's plan as the CPU operator and the CUDA kernel read it.
// dali_jigsaw/operator/layout.py writes it.
#pragma once

#include "filter.h"

namespace jigsaw {

// A tile is made in up to three steps: the image is resized, the crop's box in that is resized to
// the crop's size, and a window of the crop to the tile's. Each computes only what the tile needs.
//
// A plan is a row of int32: these fields, then the SlotFields of each slot, then the bits of
// any colour matrices (the puzzle's, and one for each slot), and then any Effects.
enum PlanField {
  kImage,   // which of the batch's images; any number of plans may name one
  kHeight,  // the whole image, of which only a region may have been decoded
  kWidth,
  kResizedHeight,
  kResizedWidth,
  kCropY,  // the crop's box, in the resized image
  kCropX,
  kCropHeight,
  kCropWidth,
  kOriginY,  // where the decoded region starts in the whole image
  kOriginX,
  kOrientation,  // EXIF's, of a decoded JPEG; all the other fields are of the upright image
  kVerticalFlip,
  kFlip,
  kSlots,
};

enum SlotField {
  kCorners,  // (y, x) for each channel, in the crop before it is mirrored
  kGrey = 6,
  kSlotFields,
};

constexpr int kMaxTile = 4096;
constexpr int kMatrixFields = 12;  // a ColourMix for each channel

struct Size {
  int height, width;

  JIGSAW_HD int Area() const { return height * width; }
};

struct Geometry {
  int slots;
  Size crop, window, tile;
  Size mosaic;                     // the tiles in each picture of the output: 1×1, or the puzzle's grid
  int bicubic;                     // or else 0, for bilinear
  int puzzle_jitter, tile_jitter;  // 1 if the plan has such matrices, or else 0
  int effect_columns;              // 0, or 2 more than the greatest radius of a blur
  Normalize normalize;
};

struct Box {
  int y, x, height, width;
};

// The pixels of `box`, a part of some image, in interleaved 8-bit RGB.
struct Patch {
  const uint8_t *data;
  Box box;
  // Bytes to the pixel below and to the one on the right. Only turning an image changes them.
  int64_t pitch = 3 * static_cast<int64_t>(box.width);
  int64_t step = 3;

  JIGSAW_HD bool IsPacked() const { return step == 3 && pitch == 3 * static_cast<int64_t>(box.width); }

  // By the image's coordinates.
  JIGSAW_HD const uint8_t *At(int y, int x) const {
    return data + (y - box.y) * pitch + (x - box.x) * step;
  }
};

// One resizing, of which only `box` is wanted.
struct Step {
  Axis down, across;
  Box box;

  // The part of the input that `box` is made from.
  JIGSAW_HD Box Under() const {
    const Span rows = down.Taps(Span{box.y, box.height});
    const Span columns = across.Taps(Span{box.x, box.width});
    return {rows.first, columns.first, rows.count, columns.count};
  }
};

JIGSAW_HD int PlanLength(const Geometry &geometry) {
  const int matrices = geometry.puzzle_jitter + geometry.tile_jitter * geometry.slots;
  return kSlots + geometry.slots * kSlotFields + matrices * kMatrixFields + geometry.effect_columns;
}

JIGSAW_HD const int32_t *Slot(const int32_t *plan, int slot) {
  return plan + kSlots + slot * kSlotFields;
}

JIGSAW_HD const int32_t *PuzzleMatrix(const int32_t *plan, const Geometry &geometry) {
  return Slot(plan, geometry.slots);
}

JIGSAW_HD const int32_t *TileMatrix(const int32_t *plan, const Geometry &geometry, int slot) {
  return PuzzleMatrix(plan, geometry) + (geometry.puzzle_jitter + slot) * kMatrixFields;
}

JIGSAW_HD ColourMix MatrixRow(const int32_t *matrix, int channel) {
  ColourMix mix;
  memcpy(&mix, matrix + 4 * channel, sizeof mix);
  return mix;
}

// A puzzle's solarisation, and its blur's weights from the centre out to `radius`.
struct Effects {
  bool solarize;
  const int32_t *weights;
  int radius;
};

JIGSAW_HD Effects EffectsOf(const int32_t *plan, const Geometry &geometry) {
  const int32_t *columns = plan + PlanLength(geometry) - geometry.effect_columns;
  Effects effects{columns[0] != 0, columns + 1, geometry.effect_columns - 2};
  while (effects.radius > 0 && effects.weights[effects.radius] == 0) effects.radius--;
  return effects;
}

// The values from one row of a tile to the next, in the output.
JIGSAW_HD int64_t OutputPitch(const Geometry &geometry) { return geometry.mosaic.width * geometry.tile.width; }

// Where a tile's channel starts in its puzzle's output, which is [pictures, 3, height, pitch].
JIGSAW_HD int64_t OutputOffset(const Geometry &geometry, int slot, int channel) {
  const Size mosaic = geometry.mosaic;
  const int picture = slot / mosaic.Area(), cell = slot % mosaic.Area();
  const int64_t tiles_above = (picture * 3 + channel) * mosaic.height + cell / mosaic.width;
  return tiles_above * geometry.tile.height * OutputPitch(geometry) + cell % mosaic.width * geometry.tile.width;
}

JIGSAW_HD bool ResizesImage(const int32_t *plan) {
  return plan[kHeight] != plan[kResizedHeight] || plan[kWidth] != plan[kResizedWidth];
}

JIGSAW_HD bool ResizesCrop(const int32_t *plan, const Geometry &geometry) {
  return plan[kCropHeight] != geometry.crop.height || plan[kCropWidth] != geometry.crop.width;
}

JIGSAW_HD bool ResizesWindow(const Geometry &geometry) {
  return geometry.window.height != geometry.tile.height || geometry.window.width != geometry.tile.width;
}

// Where one channel of a tile's window lies in the crop.
JIGSAW_HD Box ChannelBox(const int32_t *plan, int slot, int channel, Size window) {
  const int32_t *corner = Slot(plan, slot) + kCorners + channel * 2;
  return {corner[0], corner[1], window.height, window.width};
}

// The pixels of `box`, with its rows or its columns in reverse.
JIGSAW_HD Patch Mirrored(Patch patch, Box box, bool upside_down, bool flip) {
  return {patch.At(upside_down ? box.y + box.height - 1 : box.y, flip ? box.x + box.width - 1 : box.x), box,
          upside_down ? -patch.pitch : patch.pitch, flip ? -patch.step : patch.step};
}

// The part of the crop that holds all three channels of a tile.
JIGSAW_HD Box TileBox(const int32_t *plan, int slot, Size window) {
  Box low = ChannelBox(plan, slot, 0, window), high = low;
  for (int channel = 1; channel < 3; channel++) {
    const Box box = ChannelBox(plan, slot, channel, window);
    if (box.y < low.y) low.y = box.y;
    if (box.x < low.x) low.x = box.x;
    if (box.y > high.y) high.y = box.y;
    if (box.x > high.x) high.x = box.x;
  }
  return {low.y, low.x, high.y - low.y + window.height, high.x - low.x + window.width};
}

JIGSAW_HD Step StepBetween(Size from, Size to, bool bicubic, Box box) {
  return {{from.height, to.height, bicubic}, {from.width, to.width, bicubic}, box};
}

JIGSAW_HD Step ImageStep(const int32_t *plan, const Geometry &geometry, Box in_resized) {
  const Size resized{plan[kResizedHeight], plan[kResizedWidth]};
  return StepBetween({plan[kHeight], plan[kWidth]}, resized, geometry.bicubic, in_resized);
}

JIGSAW_HD Step CropStep(const int32_t *plan, const Geometry &geometry, Box in_crop) {
  return StepBetween({plan[kCropHeight], plan[kCropWidth]}, geometry.crop, geometry.bicubic, in_crop);
}

// These rows of a tile, from its window once that is mirrored and made grey.
JIGSAW_HD Step WindowStep(const Geometry &geometry, Span rows) {
  const Box in_tile{rows.first, 0, rows.count, geometry.tile.width};
  return StepBetween(geometry.window, geometry.tile, geometry.bicubic, in_tile);
}

// The part of the resized image that a part of the crop is made from.
JIGSAW_HD Box InResized(const int32_t *plan, const Geometry &geometry, Box in_crop) {
  const Box box = ResizesCrop(plan, geometry) ? CropStep(plan, geometry, in_crop).Under() : in_crop;
  return {box.y + plan[kCropY], box.x + plan[kCropX], box.height, box.width};
}

// The same pixels of the resized image, by the coordinates of the crop's box.
JIGSAW_HD Patch FromCropCorner(const int32_t *plan, Patch patch) {
  patch.box.y -= plan[kCropY];
  patch.box.x -= plan[kCropX];
  return patch;
}

}  // namespace jigsaw
