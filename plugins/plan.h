// One puzzle's plan as the CPU operator and the CUDA kernel read it.
// dali_jigsaw/native/layout.py writes it.
#pragma once

#include "filter.h"

namespace jigsaw {

// A plan is a row of int32: these fields, then a corner (y, x) for each slot and channel. The
// corners are given in the crop before it is mirrored.
enum PlanField {
  kImage,   // which of the batch's images; any number of plans may name one
  kHeight,  // the whole image, of which only a region may have been decoded
  kWidth,
  kResizedHeight,
  kResizedWidth,
  kCropY,  // in the resized image
  kCropX,
  kOriginY,  // where the decoded region starts in the whole image
  kOriginX,
  kFlip,
  kGrey,
  kCorners,
};

constexpr int kMaxTile = 4096;  // sums of squares then fit 32 bits where they have to

struct Geometry {
  int slots, tile;
  Normalize normalize;
};

struct Box {
  int y, x, height, width;
};

// The pixels of `box`, a part of some image, as rows of interleaved 8-bit RGB with no padding.
struct Patch {
  const uint8_t *data;
  Box box;

  JIGSAW_HD int64_t Pitch() const { return 3 * static_cast<int64_t>(box.width); }

  // By the image's coordinates.
  JIGSAW_HD const uint8_t *At(int y, int x) const {
    return data + (y - box.y) * Pitch() + 3 * static_cast<int64_t>(x - box.x);
  }
};

JIGSAW_HD int PlanLength(int slots) { return kCorners + slots * 3 * 2; }

JIGSAW_HD bool NeedsResize(const int32_t *plan) {
  return plan[kHeight] != plan[kResizedHeight] || plan[kWidth] != plan[kResizedWidth];
}

JIGSAW_HD Axis Down(const int32_t *plan) { return {plan[kHeight], plan[kResizedHeight]}; }
JIGSAW_HD Axis Across(const int32_t *plan) { return {plan[kWidth], plan[kResizedWidth]}; }

// Where one channel of a tile lies in the resized image.
JIGSAW_HD Box ChannelBox(const int32_t *plan, int slot, int channel, int tile) {
  const int32_t *corner = plan + kCorners + (slot * 3 + channel) * 2;
  return {plan[kCropY] + corner[0], plan[kCropX] + corner[1], tile, tile};
}

// The part of the resized image that holds all three channels of a tile.
JIGSAW_HD Box TileBox(const int32_t *plan, int slot, int tile) {
  Box low = ChannelBox(plan, slot, 0, tile), high = low;
  for (int channel = 1; channel < 3; channel++) {
    const Box box = ChannelBox(plan, slot, channel, tile);
    if (box.y < low.y) low.y = box.y;
    if (box.x < low.x) low.x = box.x;
    if (box.y > high.y) high.y = box.y;
    if (box.x > high.x) high.x = box.x;
  }
  return {low.y, low.x, high.y - low.y + tile, high.x - low.x + tile};
}

}  // namespace jigsaw
