// One sample's plan as the operators read it. dali_jigsaw/backends/dali/layout.py writes it.
#pragma once

#include <stdexcept>
#include <string>

#include "tile_math.h"

namespace jigsaw {

// A plan is a row of int32: these fields, then (y, x) for each slot and channel. The windows are
// given in the crop before it is mirrored.
enum PlanField {
  kFromPixels,  // 0: the image is the operator's first input; 1: its second
  kHeight,      // the whole image, of which the input may be only a part
  kWidth,
  kResizedHeight,
  kResizedWidth,
  kCropY,  // in the resized image
  kCropX,
  kOriginY,  // where the input starts in the whole image
  kOriginX,
  kFlip,
  kGrey,
  kWindows,
};

constexpr int kMaxTile = 4096;  // a row's sum of squares then fits 32 bits

struct Geometry {
  int slots, tile;
  Normalize normalize;
};

// Rows of interleaved 8-bit RGB, with no padding.
struct Image {
  const uint8_t *data;
  int height, width;
};

JIGSAW_HD int PlanLength(int slots) { return kWindows + slots * 3 * 2; }

JIGSAW_HD const int32_t *Window(const int32_t *plan, int slot, int channel) {
  return plan + kWindows + (slot * 3 + channel) * 2;
}

inline bool NeedsResize(const int32_t *plan) {
  return plan[kHeight] != plan[kResizedHeight] || plan[kWidth] != plan[kResizedWidth];
}

inline void CheckSpan(const char *what, int64_t begin, int64_t end, int64_t size) {
  if (begin < 0 || end > size)
    throw std::invalid_argument("The plan points outside the image: it asks for " +
                                std::to_string(begin) + " to " + std::to_string(end) + " of " +
                                std::to_string(size) + " " + what + ".");
}

// Throws unless every window lies in the resized image and, where nothing is resized, in the
// input. With a resize, the filter's reach is checked where its weights are made.
inline void CheckPlan(const int32_t *plan, Geometry geometry, Image image) {
  for (int axis = 0; axis < 2; axis++) {
    const char *what = axis == 0 ? "rows" : "columns";
    int64_t held = axis == 0 ? image.height : image.width;
    int64_t origin = plan[kOriginY + axis], crop = plan[kCropY + axis];
    CheckSpan(what, 0, 1, held);
    CheckSpan(what, origin, origin + held, plan[kHeight + axis]);
    for (int window = 0; window < geometry.slots * 3; window++) {
      int64_t begin = crop + plan[kWindows + window * 2 + axis];
      CheckSpan(what, begin, begin + geometry.tile, plan[kResizedHeight + axis]);
      if (!NeedsResize(plan)) CheckSpan(what, begin - origin, begin - origin + geometry.tile, held);
    }
  }
}

}  // namespace jigsaw
