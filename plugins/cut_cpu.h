// Carries out one puzzle's plan on the CPU. No DALI, so that it can run under sanitizers.
#pragma once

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

// One for each thread.
class CpuCutter {
 public:
  // Writes a puzzle's output, from ListSources' patch for each slot.
  template <typename Loops, typename Out>
  void Cut(Loops, const int32_t *plan, Geometry geometry, const Patch *sources, Out *out) {
    // The puzzle's jitter needs the mean of all its tiles. Otherwise they go one at a time.
    const int area = geometry.tile * geometry.tile, together = geometry.puzzle_jitter ? geometry.slots : 1;
    levels_.resize(size_t{3} * area * together);
    for (int first = 0; first < geometry.slots; first += together) {
      for (int at = 0; at < together; at++)
        Extract<Loops>(plan, first + at, geometry.tile, sources[first + at], Planes(at, area));
      if (geometry.puzzle_jitter) Jitter<Loops>(PuzzleMatrix(plan, geometry), 0, together, area);
      for (int at = 0; at < together; at++) {
        if (geometry.tile_jitter) Jitter<Loops>(TileMatrix(plan, geometry, first + at), at, 1, area);
        if (geometry.effect_columns) effects_.Apply(EffectsOf(plan, geometry), geometry.tile, Planes(at, area));
        Write<Loops>(geometry, first + at, Planes(at, area), out);
      }
    }
  }

  // Resizes a whole image, which may be turned. The result is valid until the next call.
  template <typename Loops>
  Patch Resize(Loops, Patch image, int height, int width) {
    const Step step{{image.box.height, height}, {image.box.width, width}, {0, 0, height, width}};
    return image_.Resample<Loops>(image.IsPacked() ? image : Packed(image, image.box), step);
  }

 private:
  uint8_t *Planes(int tile_number, int area) { return &levels_[size_t{3} * area * tile_number]; }

  template <typename Loops>
  void Extract(const int32_t *plan, int slot, int tile, Patch patch, uint8_t *planes) {
    if (!patch.IsPacked()) patch = Packed(patch, SourceBox(plan, slot, tile));
    const Box in_crop = TileBox(plan, slot, tile);
    if (ResizesImage(plan))
      patch = image_.Resample<Loops>(patch, ImageStep(plan, InResized(plan, in_crop)));
    patch = FromCropCorner(plan, patch);
    if (ResizesCrop(plan)) patch = crop_.Resample<Loops>(patch, CropStep(plan, in_crop));
    const int area = tile * tile;
    Box previous{-1, -1, 0, 0};
    for (int channel = 0; channel < 3; channel++, planes += area) {
      const Box box = ChannelBox(plan, slot, channel, tile);
      const Patch rows = plan[kVerticalFlip] ? UpsideDown(patch, box) : patch;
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

  template <typename Loops, typename Out>
  static void Write(Geometry geometry, int slot, const uint8_t *planes, Out *out) {
    const int tile = geometry.tile, area = tile * tile;
    const int runs = geometry.mosaic_grid > 1 ? tile : 1;  // of values that lie side by side
    for (int channel = 0; channel < 3; channel++, planes += area) {
      const Moments moments = geometry.normalize.by_tile ? Loops::Measure(planes, area) : Moments{};
      const Affine affine = ChooseAffine(geometry.normalize, channel, moments, area);
      Out *start = out + OutputOffset(geometry, slot, channel);
      for (int run = 0; run < runs; run++)
        Loops::Write(planes + run * tile, area / runs, affine, start + run * OutputPitch(geometry));
    }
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

  Resampler image_, crop_;
  CpuEffects effects_;
  std::vector<uint8_t> levels_, colours_, upright_;
};

}  // namespace jigsaw
