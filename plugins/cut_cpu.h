// Carries out one puzzle's plan on the CPU. No DALI, so that it can run under sanitizers.
#pragma once

#include "cpu.h"
#include "effects_cpu.h"
#include "patches.h"
#include "tile_loops.h"

namespace jigsaw {

// Calls `work` with the quickest loops that this processor has. They are chosen here and not when
// compiling, because unlike machines may share the built library.
#ifdef JIGSAW_AVX2
template <typename Work>
JIGSAW_AVX2 __attribute__((flatten)) void WithAvx2Loops(Work work) {
  work(Avx2Loops{});
  _mm_sfence();  // other threads then see what Write streamed
}
#endif

template <typename Work>
void WithBestLoops(Work work) {
#ifdef JIGSAW_AVX2
  if (__builtin_cpu_supports("avx2")) return WithAvx2Loops(work);
#endif
  work(PortableLoops{});
}

// Fetches the next tile's pixels a row at a time, while this tile is written. A cached image is in
// main memory, and a tile's rows are too short and far apart for the processor to see them coming.
class Lookahead {
 public:
  Lookahead(const int32_t *plan, const Geometry &geometry, const Patch *sources, int slot) {
    if (slot >= geometry.slots || !sources[slot].IsPacked()) return;
    if (ResizesImage(plan) || ResizesCrop(plan, geometry)) return;  // resampling looks ahead by itself
    patch_ = sources[slot];
    rest_ = InResized(plan, geometry, TileBox(plan, slot, geometry.window));
  }

  void FetchRow() {
    if (rest_.height == 0) return;
    const uint8_t *row = patch_.At(rest_.y++, rest_.x);
    const int bytes = 3 * rest_.width;
    for (int at = 0; at < bytes + 63; at += 64) __builtin_prefetch(row + std::min(at, bytes - 1), 0, 2);
    rest_.height--;
  }

 private:
  Patch patch_{};
  Box rest_{};
};

// One for each thread.
class CpuCutter {
 public:
  template <typename Loops>
  void Cut(Loops, const int32_t *plan, const Geometry &geometry, const Patch *sources, Element element,
           void *out) {
    // The puzzle's jitter needs the mean of all its tiles. Otherwise they go one at a time.
    const int area = geometry.tile.Area(), together = geometry.puzzle_jitter ? geometry.slots : 1;
    levels_.resize(size_t{3} * area * together);
    for (int first = 0; first < geometry.slots; first += together) {
      for (int at = 0; at < together; at++)
        Extract<Loops>(plan, geometry, first + at, sources[first + at], Planes(at, area));
      if (geometry.puzzle_jitter) Jitter<Loops>(PuzzleMatrix(plan, geometry), 0, together, area);
      for (int at = 0; at < together; at++) {
        if (geometry.tile_jitter) Jitter<Loops>(TileMatrix(plan, geometry, first + at), at, 1, area);
        if (geometry.effect_columns) effects_.Apply(EffectsOf(plan, geometry), geometry.tile, Planes(at, area));
        Lookahead next(plan, geometry, sources, first + together + at);
        Write<Loops>(geometry, first + at, Planes(at, area), next, element, out);
      }
    }
  }

  // The result is valid until the next call.
  template <typename Loops>
  Patch Resize(Loops, Patch image, Size size, bool bicubic) {
    if (!image.IsPacked()) image = Packed(image, image.box);
    if (image.box.height == size.height && image.box.width == size.width) return image;
    const Box whole{0, 0, size.height, size.width};
    return resamplers_[0].Resample<Loops>(image, StepBetween({image.box.height, image.box.width}, size, bicubic, whole));
  }

 private:
  uint8_t *Planes(int tile_number, int area) { return &levels_[size_t{3} * area * tile_number]; }

  template <typename Loops>
  void Extract(const int32_t *plan, const Geometry &geometry, int slot, Patch patch, uint8_t *planes) {
    if (!patch.IsPacked()) patch = Packed(patch, SourceBox(plan, geometry, slot));
    const Box in_crop = TileBox(plan, slot, geometry.window);
    if (ResizesImage(plan))
      patch = resamplers_[0].Resample<Loops>(patch, ImageStep(plan, geometry, InResized(plan, geometry, in_crop)));
    patch = FromCropCorner(plan, patch);
    if (ResizesCrop(plan, geometry))
      patch = resamplers_[1].Resample<Loops>(patch, CropStep(plan, geometry, in_crop));
    const int area = geometry.tile.Area();
    if (ResizesWindow(geometry)) {
      patch = Window(Mirrored(patch, in_crop, plan[kVerticalFlip], plan[kFlip]), Slot(plan, slot)[kGrey]);
      patch = resamplers_[2].Resample<Loops>(patch, WindowStep(geometry, {0, geometry.tile.height}));
      for (int c = 0; c < 3; c++) Loops::Extract(patch, patch.box, c, false, planes + c * area);
      return;
    }
    Box previous{-1, -1, 0, 0};
    for (int channel = 0; channel < 3; channel++, planes += area) {
      const Box box = ChannelBox(plan, slot, channel, geometry.window);
      const Patch rows = Mirrored(patch, box, plan[kVerticalFlip], false);
      if (!Slot(plan, slot)[kGrey]) {
        Loops::Extract(rows, box, channel, plan[kFlip], planes);
      } else if (box.y == previous.y && box.x == previous.x) {
        memcpy(planes, planes - area, area);
      } else {
        colours_.resize(size_t{3} * area);
        for (int c = 0; c < 3; c++) Loops::Extract(rows, box, c, plan[kFlip], &colours_[c * area]);
        Loops::ToGrey(colours_.data(), area, planes);
      }
      previous = box;
    }
  }

  // Applies one matrix to `count` tiles, by the mean grey level of them all.
  template <typename Loops>
  void Jitter(const int32_t *matrix, int first, int count, int area) {
    uint64_t sums[3] = {};
    for (int at = first; at < first + count; at++)
      for (int c = 0; c < 3; c++) sums[c] += Loops::Measure(Planes(at, area) + c * area, area).sum;
    const float mean_grey = MeanGrey(sums[0], sums[1], sums[2], uint64_t{1} * count * area);
    for (int at = first; at < first + count; at++) Loops::Jitter(matrix, mean_grey, Planes(at, area), area);
  }

  template <typename Loops>
  static void Write(const Geometry &geometry, int slot, const uint8_t *planes, Lookahead &next,
                    Element element, void *out) {
    const int area = geometry.tile.Area();
    // A run's values lie side by side in the output. In a mosaic it is a row of the tile.
    const bool is_mosaic = geometry.mosaic.width > 1;
    const int run = is_mosaic ? geometry.tile.width : 128;
    const int64_t pitch = is_mosaic ? OutputPitch(geometry) : run;
    for (int channel = 0; channel < 3; channel++, planes += area) {
      const Moments moments = geometry.normalize.by_tile ? Loops::Measure(planes, area) : Moments{};
      const Affine affine = ChooseAffine(geometry.normalize, channel, moments, area);
      const auto write = [&](auto *start) {
        start += OutputOffset(geometry, slot, channel);
        for (int at = 0, done = 0; at < area; at += run, done++) {
          next.FetchRow();
          Loops::Write(planes + at, std::min(run, area - at), affine, start + done * pitch);
        }
      };
      switch (element) {
        case kFloat32: write(static_cast<float *>(out)); break;
        case kFloat16: write(static_cast<Float16 *>(out)); break;
        case kBFloat16: write(static_cast<BFloat16 *>(out)); break;
        case kUint8: write(static_cast<uint8_t *>(out)); break;
      }
    }
  }

  // A copy of a window as a picture of its own, which is what Pillow would resize.
  Patch Window(Patch window, bool grey) {
    const Box box = window.box;
    colours_.resize(Bytes(box));
    uint8_t *out = colours_.data();
    for (int y = 0; y < box.height; y++) {
      const uint8_t *in = window.At(box.y + y, box.x);
      for (int x = 0; x < box.width; x++, in += window.step, out += 3) {
        if (grey)
          memset(out, Grey(in[0], in[1], in[2]), 3);
        else
          memcpy(out, in, 3);
      }
    }
    return {colours_.data(), {0, 0, box.height, box.width}};
  }

  // The vector loops need pixels side by side, so those of a turned image are copied first. That
  // goes in narrow strips, since across the upright image may be down the stored one.
  Patch Packed(Patch turned, Box box) {
    constexpr int kStrip = 32;
    upright_.resize(Bytes(box));
    for (int left = 0; left < box.width; left += kStrip) {
      const int count = std::min(kStrip, box.width - left);
      for (int y = 0; y < box.height; y++) {
        const uint8_t *in = turned.At(box.y + y, box.x + left);
        uint8_t *out = &upright_[3 * (static_cast<size_t>(y) * box.width + left)];
        for (int x = 0; x < count; x++) memcpy(out + 3 * x, in + x * turned.step, 3);
      }
    }
    return {upright_.data(), box};
  }

  Resampler resamplers_[3];  // for the image, the crop and the window
  CpuEffects effects_;
  std::vector<uint8_t> levels_, colours_, upright_;
};

}  // namespace jigsaw
