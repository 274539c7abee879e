// The CPU's inner loops over a tile's levels, which are uint8 with one plane for each channel.
#pragma once

#include <type_traits>

#include "resample.h"

namespace jigsaw {

// For any processor.
struct PortableLoops : PortablePasses {
  // Copies one channel of a box to a plane.
  static void Extract(Patch patch, Box box, int channel, bool flip, uint8_t *plane) {
    for (int y = 0; y < box.height; y++) {
      const uint8_t *row = patch.At(box.y + y, box.x) + channel;
      for (int x = 0; x < box.width; x++) *plane++ = row[3 * (flip ? box.width - 1 - x : x)];
    }
  }

  static void ToGrey(const uint8_t *__restrict planes, int area, uint8_t *__restrict grey) {
    for (int at = 0; at < area; at++)
      grey[at] = Grey(planes[at], planes[area + at], planes[2 * area + at]);
  }

  static Moments Measure(const uint8_t *levels, int count) {
    Moments moments{};
    for (int at = 0; at < count; at++) {
      moments.sum += levels[at];
      moments.squares += levels[at] * levels[at];
    }
    return moments;
  }

  // Applies a colour matrix in place, to the pixels from `first` on.
  static void Jitter(const int32_t *matrix, float mean_grey, uint8_t *planes, int area, int first = 0) {
    const ColourMix mixes[3] = {MatrixRow(matrix, 0), MatrixRow(matrix, 1), MatrixRow(matrix, 2)};
    for (int at = first; at < area; at++) {
      const float red = planes[at], green = planes[area + at], blue = planes[2 * area + at];
      for (int c = 0; c < 3; c++) planes[c * area + at] = Mix(mixes[c], mean_grey, red, green, blue);
    }
  }

  template <typename Out>
  static void Write(const uint8_t *__restrict levels, int count, Affine affine, Out *__restrict out) {
    for (int at = 0; at < count; at++) Store(out + at, Apply(affine, levels[at]));
  }
};

#ifdef JIGSAW_AVX2
struct Avx2Loops : Avx2Passes {
  static constexpr auto ToGrey = PortableLoops::ToGrey;  // which the compiler vectorises

  // 32 pixels at a time. Each half of a register gets 16 of them, out of three loads of 16 bytes.
  JIGSAW_AVX2 static void Extract(Patch patch, Box box, int channel, bool flip, uint8_t *plane) {
    const int width = box.width;
    if (width < 32) return PortableLoops::Extract(patch, box, channel, flip, plane);
    __m256i picks[3];
    for (int part = 0; part < 3; part++) {
      int8_t bytes[16];
      for (int x = 0; x < 16; x++) {
        const int byte = 3 * (flip ? 15 - x : x) + channel;
        bytes[x] = byte / 16 == part ? byte % 16 : -1;  // a shuffle gives zero for -1
      }
      picks[part] = _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<__m128i *>(bytes)));
    }
    for (int y = 0; y < box.height; y++, plane += width) {
      const uint8_t *row = patch.At(box.y + y, box.x);
      for (int next = 0; next < width; next += 32) {
        const int x = std::min(next, width - 32);  // the last 32 may overlap those before
        const uint8_t *first = row + 3 * (flip ? width - 16 - x : x), *second = first + (flip ? -48 : 48);
        __m256i levels = _mm256_setzero_si256();
        for (int part = 0; part < 3; part++) {
          const __m256i bytes = LoadHalves(first + 16 * part, second + 16 * part);
          levels = _mm256_or_si256(levels, _mm256_shuffle_epi8(bytes, picks[part]));
        }
        _mm256_storeu_si256(reinterpret_cast<__m256i *>(plane + x), levels);
      }
    }
  }

  JIGSAW_AVX2 static Moments Measure(const uint8_t *levels, int count) {
    constexpr int kAtOnce = 1 << 16;  // a lane's squares then fit 32 bits
    const int whole = count / 32 * 32;
    const __m256i zero = _mm256_setzero_si256();
    Moments moments = PortableLoops::Measure(levels + whole, count - whole);
    for (int first = 0; first < whole; first += kAtOnce) {
      __m256i sum = zero, squares = zero;
      for (int at = first; at < std::min(whole, first + kAtOnce); at += 32) {
        const __m256i bytes = _mm256_loadu_si256(reinterpret_cast<const __m256i *>(levels + at));
        const __m256i low = _mm256_unpacklo_epi8(bytes, zero), high = _mm256_unpackhi_epi8(bytes, zero);
        sum = _mm256_add_epi32(sum, _mm256_sad_epu8(bytes, zero));
        squares = _mm256_add_epi32(squares, _mm256_madd_epi16(low, low));
        squares = _mm256_add_epi32(squares, _mm256_madd_epi16(high, high));
      }
      moments.sum += Total(sum);
      moments.squares += Total(squares);
    }
    return moments;
  }

  JIGSAW_AVX2 static void Jitter(const int32_t *matrix, float mean_grey, uint8_t *planes, int area) {
    const ColourMix mixes[3] = {MatrixRow(matrix, 0), MatrixRow(matrix, 1), MatrixRow(matrix, 2)};
    const int whole = area / 8 * 8;
    for (int at = 0; at < whole; at += 8) {
      const __m256 red = Floats(planes + at), green = Floats(planes + area + at),
                   blue = Floats(planes + 2 * area + at);
      for (int c = 0; c < 3; c++) {
        const ColourMix mix = mixes[c];
        const __m256 mixed = mix.red * red + mix.green * green + mix.blue * blue + mix.grey * mean_grey;
        const __m256i levels = _mm256_cvttps_epi32(_mm256_min_ps(mixed, _mm256_set1_ps(255)));
        const __m128i words =  // packing turns what is negative into 0
            _mm_packus_epi32(_mm256_castsi256_si128(levels), _mm256_extracti128_si256(levels, 1));
        _mm_storel_epi64(reinterpret_cast<__m128i *>(planes + c * area + at), _mm_packus_epi16(words, words));
      }
    }
    PortableLoops::Jitter(matrix, mean_grey, planes, area, whole);
  }

  // A batch is far larger than the processor's cache, so floats are written past it.
  template <typename Out>
  JIGSAW_AVX2 static void Write(const uint8_t *levels, int count, Affine affine, Out *out) {
    if constexpr (std::is_same_v<Out, float>) {
      if (reinterpret_cast<uintptr_t>(out) % 32 == 0 && count % 8 == 0) {
        for (int at = 0; at < count; at += 8)
          _mm256_stream_ps(out + at, (Floats(levels + at) - affine.mean) * affine.scale);
        return;
      }
    }
    PortableLoops::Write(levels, count, affine, out);
  }

 private:
  JIGSAW_AVX2 static __m256 Floats(const uint8_t *eight_levels) {
    const __m128i bytes = _mm_loadl_epi64(reinterpret_cast<const __m128i *>(eight_levels));
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(bytes));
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

}  // namespace jigsaw
