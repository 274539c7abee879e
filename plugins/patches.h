// Which pixels each tile is made from. Plans are checked here, on the host, so that neither the CPU
// operator nor the CUDA kernel can read outside an image. No DALI, so it runs under sanitizers.
#pragma once

#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "plan.h"

namespace jigsaw {

constexpr int kMaxSide = 1 << 29;

inline void Require(bool holds, const char *message) {
  if (!holds) throw std::invalid_argument(message);
}

[[noreturn]] inline void RefuseSpan(int64_t first, int64_t count, int64_t size) {
  throw std::invalid_argument("The plan points outside the image: it asks for pixels " +
                              std::to_string(first) + " to " + std::to_string(first + count) +
                              " of " + std::to_string(size) + ".");
}

inline void CheckSpan(int64_t first, int64_t count, int64_t size) {
  if (first < 0 || count < 1 || first + count > size) RefuseSpan(first, count, size);
}

// Throws unless the crop's box lies in the resized image, and every tile in the crop.
inline void CheckPlan(const int32_t *plan, const Geometry &geometry) {
  const int crop[] = {geometry.crop.height, geometry.crop.width};
  const int window[] = {geometry.window.height, geometry.window.width};
  for (int axis = 0; axis < 2; axis++) {
    CheckSpan(0, plan[kHeight + axis], kMaxSide);
    CheckSpan(0, plan[kResizedHeight + axis], kMaxSide);
    CheckSpan(plan[kCropY + axis], plan[kCropHeight + axis], plan[kResizedHeight + axis]);
    for (int slot = 0; slot < geometry.slots; slot++)
      for (int channel = 0; channel < 3; channel++)
        CheckSpan(Slot(plan, slot)[kCorners + channel * 2 + axis], window[axis], crop[axis]);
  }
}

inline int64_t Bytes(Box box) { return 3 * static_cast<int64_t>(box.height) * box.width; }

// The part of the whole image that a tile is made from.
inline Box SourceBox(const int32_t *plan, const Geometry &geometry, int slot) {
  const Box in_crop = TileBox(plan, slot, geometry.window);
  Require(in_crop.height <= 2 * kMaxTile && in_crop.width <= 2 * kMaxTile,
          "The channels of a tile lie too far apart.");
  Require(!ResizesWindow(geometry) ||
              (in_crop.height == geometry.window.height && in_crop.width == geometry.window.width),
          "A window that is resized can have no channel shift.");
  const Box box = InResized(plan, geometry, in_crop);
  Require(Bytes(box) < 1 << 30, "A tile covers over a gigabyte of the resized image.");
  return ResizesImage(plan) ? ImageStep(plan, geometry, box).Under() : box;
}

inline void CheckInside(Box inner, Box outer) {
  CheckSpan(static_cast<int64_t>(inner.y) - outer.y, inner.height, outer.height);
  CheckSpan(static_cast<int64_t>(inner.x) - outer.x, inner.width, outer.width);
}

// The same memory as a viewer shows it, for an EXIF orientation. 0 counts as 1, which is upright.
inline Patch Upright(Patch stored, int orientation) {
  Require(orientation >= 0 && orientation <= 8, "An orientation runs from 1 to 8.");
  if (orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7) {
    stored.data += (stored.box.height - 1) * stored.pitch;
    stored.pitch = -stored.pitch;
  }
  if (orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8) {
    stored.data += (stored.box.width - 1) * stored.step;
    stored.step = -stored.step;
  }
  if (orientation >= 5) {
    std::swap(stored.box.height, stored.box.width);
    std::swap(stored.pitch, stored.step);
  }
  return stored;
}

// A batch's images are numbered with the JPEGs first. The others are pixels in host memory. A GPU
// may get only their tiles' patches, gathered end to end in the order of the plans.
struct PatchCopy {
  Patch image;
  Box box;
  int64_t offset;

  void Run(uint8_t *gathered) const {
    const int64_t pitch = 3 * static_cast<int64_t>(box.width);
    for (int y = 0; y < box.height; y++)
      memcpy(gathered + offset + y * pitch, image.At(box.y + y, box.x), pitch);
  }
};

// Lists what to copy, and returns how many bytes that is. `images` has no data for a JPEG.
inline int64_t ListCopies(const int32_t *plans, int64_t rows, Geometry geometry,
                          const std::vector<Patch> &images, std::vector<PatchCopy> &copies) {
  int64_t offset = 0;
  copies.clear();
  for (int64_t row = 0; row < rows; row++) {
    const int32_t *plan = plans + row * PlanLength(geometry);
    Require(static_cast<size_t>(plan[kImage]) < images.size(), "The plan names no image.");
    const Patch &image = images[plan[kImage]];
    if (!image.data) continue;
    CheckPlan(plan, geometry);
    for (int slot = 0; slot < geometry.slots; slot++) {
      const Box box = SourceBox(plan, geometry, slot);
      CheckInside(box, image.box);
      copies.push_back({image, box, offset});
      offset += Bytes(box);
    }
  }
  return offset;
}

// Lists each tile's pixels: one of the `decoded` images, or else the next gathered patch. No pixel
// is read, so the pointers may be a GPU's.
inline void ListSources(const int32_t *plans, int64_t rows, Geometry geometry,
                        const std::vector<Patch> &decoded, const uint8_t *gathered,
                        int64_t gathered_bytes, std::vector<Patch> &sources) {
  int64_t offset = 0;
  sources.clear();
  for (int64_t row = 0; row < rows; row++) {
    const int32_t *plan = plans + row * PlanLength(geometry);
    CheckPlan(plan, geometry);
    for (int slot = 0; slot < geometry.slots; slot++) {
      const Box box = SourceBox(plan, geometry, slot);
      if (static_cast<size_t>(plan[kImage]) < decoded.size()) {
        Patch image = Upright(decoded[plan[kImage]], plan[kOrientation]);
        image.box.y = plan[kOriginY];
        image.box.x = plan[kOriginX];
        CheckInside(image.box, {0, 0, plan[kHeight], plan[kWidth]});
        CheckInside(box, image.box);
        sources.push_back(image);
      } else {
        Require(offset + Bytes(box) <= gathered_bytes, "The plan names no image.");
        sources.push_back({gathered + offset, box});
        offset += Bytes(box);
      }
    }
  }
  Require(offset == gathered_bytes, "The gathered patches are not those of these plans.");
}

}  // namespace jigsaw
