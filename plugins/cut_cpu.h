// Carries out one puzzle's plan on the CPU. No DALI, so that it can run under sanitizers.
#pragma once

#include <type_traits>

#include "patches.h"
#include "resample.h"

namespace jigsaw {

struct Moments {
  uint64_t sum = 0, squares = 0;
};

// The loops of a tile, for any processor.
struct PortableLoops : PortablePasses {
  // Takes the values from `first` on, of one row of a tile's channel.
  static void Extract(const uint8_t *row, int first, int tile, int channel, bool grey, bool flip,
                      int32_t *values, Moments &moments) {
    uint32_t sum = 0, squares = 0;
    for (int x = first; x < tile; x++) {
      const uint8_t *pixel = row + 3 * (flip ? tile - 1 - x : x);
      const int32_t value = values[x] = grey ? Grey(pixel[0], pixel[1], pixel[2]) : pixel[channel];
      sum += value;
      squares += value * value;
    }
    moments.sum += sum;
    moments.squares += squares;
  }

  static Moments Extract(Patch patch, Box box, int channel, bool grey, bool flip, int32_t *values) {
    Moments moments;
    for (int y = 0; y < box.height; y++)
      Extract(patch.At(box.y + y, box.x), 0, box.width, channel, grey, flip, values + y * box.width,
              moments);
    return moments;
  }

  template <typename Out>
  static void Write(const int32_t *__restrict values, int count, Affine affine, Out *__restrict out) {
    for (int at = 0; at < count; at++) Store(out + at, Apply(affine, values[at]));
  }
};

#ifdef JIGSAW_AVX2
struct Avx2Loops : Avx2Passes {
  JIGSAW_AVX2 static Moments Extract(Patch patch, Box box, int channel, bool grey, bool flip,
                                     int32_t *values) {
    // Eight pixels are 24 bytes, loaded as bytes 0 to 15 and 8 to 23. A shuffle index with its top
    // bit set gives zero.
    const __m256i reds = _mm256_or_si256(flip ? _mm256_setr_epi32(13, 10, 7, 4, 9, 6, 3, 0)
                                              : _mm256_setr_epi32(0, 3, 6, 9, 4, 7, 10, 13),
                                         _mm256_set1_epi32(~0xFF));
    const __m256i picks[3] = {reds, _mm256_add_epi32(reds, _mm256_set1_epi32(1)),
                              _mm256_add_epi32(reds, _mm256_set1_epi32(2))};
    const __m256i pick = picks[channel];
    const int tile = box.width, whole = tile / 8 * 8;
    constexpr int kRowsAtOnce = 128;  // a lane's squares then fit 32 bits
    Moments moments;
    for (int top = 0; top < tile; top += kRowsAtOnce) {
      __m256i sum = _mm256_setzero_si256(), squares = sum;
      for (int y = top; y < std::min(tile, top + kRowsAtOnce); y++, values += tile) {
        const uint8_t *row = patch.At(box.y + y, box.x);
        for (int x = 0; x < whole; x += 8) {
          const uint8_t *pixel = row + 3 * (flip ? tile - 8 - x : x);
          const __m256i bytes = flip ? LoadHalves(pixel + 8, pixel) : LoadHalves(pixel, pixel + 8);
          const __m256i value = grey ? GreyOf(bytes, picks) : _mm256_shuffle_epi8(bytes, pick);
          _mm256_storeu_si256(reinterpret_cast<__m256i *>(values + x), value);
          sum = _mm256_add_epi32(sum, value);
          squares = _mm256_add_epi32(squares, _mm256_madd_epi16(value, value));
        }
        if (whole < tile) PortableLoops::Extract(row, whole, tile, channel, grey, flip, values, moments);
      }
      moments.sum += Total(sum);
      moments.squares += Total(squares);
    }
    return moments;
  }

  // A batch is far larger than the processor's cache, so floats are written past it.
  template <typename Out>
  JIGSAW_AVX2 static void Write(const int32_t *values, int count, Affine affine, Out *out) {
    if constexpr (std::is_same_v<Out, float>) {
      if (reinterpret_cast<uintptr_t>(out) % 32 == 0 && count % 8 == 0) {
        const __m256 mean = _mm256_set1_ps(affine.mean), scale = _mm256_set1_ps(affine.scale);
        for (int at = 0; at < count; at += 8) {
          const __m256i levels = _mm256_loadu_si256(reinterpret_cast<const __m256i *>(values + at));
          _mm256_stream_ps(out + at, _mm256_mul_ps(_mm256_sub_ps(_mm256_cvtepi32_ps(levels), mean), scale));
        }
        return;
      }
    }
    PortableLoops::Write(values, count, affine, out);
  }

 private:
  JIGSAW_AVX2 static __m256i GreyOf(__m256i bytes, const __m256i picks[3]) {
    const int32_t weights[3] = {kGreyRed, kGreyGreen, kGreyBlue};
    __m256i sum = _mm256_set1_epi32(1 << 15);
    for (int c = 0; c < 3; c++)
      sum = _mm256_add_epi32(sum, _mm256_mullo_epi32(_mm256_shuffle_epi8(bytes, picks[c]),
                                                     _mm256_set1_epi32(weights[c])));
    return _mm256_srli_epi32(sum, 16);
  }

  JIGSAW_AVX2 static uint64_t Total(__m256i vector) {
    uint32_t lanes[8];
    _mm256_storeu_si256(reinterpret_cast<__m256i *>(lanes), vector);
    uint64_t total = 0;
    for (uint32_t lane : lanes) total += lane;
    return total;
  }
};
#endif

// One for each thread.
class CpuCutter {
 public:
  // Writes [slots, 3, tile, tile] from ListSources' patch for each slot. The vector instructions
  // are chosen here and not when compiling, because unlike machines may share the built library.
  template <typename Out>
  void Cut(const int32_t *plan, Geometry geometry, const Patch *sources, Out *out) {
#ifdef JIGSAW_AVX2
    if (__builtin_cpu_supports("avx2")) return CutAvx2(plan, geometry, sources, out);
#endif
    CutWith<PortableLoops>(plan, geometry, sources, out);
  }

  template <typename Loops, typename Out>
  void CutWith(const int32_t *plan, Geometry geometry, const Patch *sources, Out *out) {
    const int tile = geometry.tile, area = tile * tile;
    values_.resize(area);
    for (int slot = 0; slot < geometry.slots; slot++) {
      Patch patch = sources[slot];
      if (!patch.IsPacked()) patch = Packed(patch, SourceBox(plan, slot, tile));
      const Box in_crop = TileBox(plan, slot, tile);
      if (ResizesImage(plan))
        patch = image_.Resample<Loops>(patch, ImageStep(plan, InResized(plan, in_crop)));
      patch = FromCropCorner(plan, patch);
      if (ResizesCrop(plan)) patch = crop_.Resample<Loops>(patch, CropStep(plan, in_crop));
      const bool grey = Slot(plan, slot)[kGrey];
      Moments moments;
      Box held{-1, -1, 0, 0};
      for (int channel = 0; channel < 3; channel++, out += area) {
        const Box box = ChannelBox(plan, slot, channel, tile);
        if (!grey || box.y != held.y || box.x != held.x)  // grey channels are alike
          moments = Loops::Extract(patch, held = box, channel, grey, plan[kFlip], values_.data());
        Loops::Write(values_.data(), area,
                     ChooseAffine(geometry.normalize, channel, moments.sum, moments.squares, area), out);
      }
    }
  }

 private:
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

#ifdef JIGSAW_AVX2
  template <typename Out>
  JIGSAW_AVX2 __attribute__((flatten)) void CutAvx2(const int32_t *plan, Geometry geometry,
                                                    const Patch *sources, Out *out) {
    CutWith<Avx2Loops>(plan, geometry, sources, out);
    _mm_sfence();  // other threads then see what Write streamed
  }
#endif

  Resampler image_, crop_;
  std::vector<int32_t> values_;
  std::vector<uint8_t> upright_;
};

}  // namespace jigsaw
