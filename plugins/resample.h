// Resamples one patch of an image on the CPU, equal to the bit to the same patch of Pillow's whole
// resized image.
#pragma once

#include <algorithm>
#include <vector>

#include "plan.h"

#ifdef __x86_64__
#include <immintrin.h>
#define JIGSAW_AVX2 __attribute__((target("avx2")))
#endif

namespace jigsaw {

// Two neighbouring taps' weights as pairs of 16-bit numbers, which AVX2 multiplies and adds in one
// instruction. A weight has 24 bits with its sign, so it is split in two, each with its own sum.
struct WeightPair {
  static constexpr int kLowBits = 11, kLow = (1 << kLowBits) - 1;
  int32_t high, low;

  static WeightPair Of(int32_t first, int32_t second) {
    const int32_t high = (first >> kLowBits & 0xFFFF) | second >> kLowBits << 16;
    return {high, (first & kLow) | (second & kLow) << 16};
  }
};

// Which input pixels make each of a run of output pixels, and with what weights.
struct Filter {
  std::vector<Span> taps;
  std::vector<int32_t> weights;  // `stride` for each output pixel, padded with zeros
  std::vector<WeightPair> pairs;
  size_t stride = 0;
  int most_taps = 0;

  void Make(const Axis &axis, int first, int count) {
    stride = (axis.MostTaps() + 3) / 4 * 4;
    taps.resize(count);
    weights.assign(count * stride, 0);
    pairs.resize(weights.size() / 2);
    most_taps = 0;
    for (int at = 0; at < count; at++) {
      taps[at] = axis.Weights(first + at, &weights[at * stride]);
      most_taps = std::max(most_taps, taps[at].count);
    }
    for (size_t at = 0; at < pairs.size(); at++)
      pairs[at] = WeightPair::Of(weights[2 * at], weights[2 * at + 1]);
  }
};

// The two passes, for any processor.
struct PortablePasses {
  // Resamples `count` rows from `top` on, into rows that are `pitch` bytes apart.
  static void Across(Patch source, int top, int count, const Filter &filter, uint8_t *out,
                     size_t pitch) {
    for (int y = 0; y < count; y++) {
      for (size_t x = 0; x < filter.taps.size(); x++) {
        const uint8_t *pixel = source.At(top + y, filter.taps[x].first);
        const int32_t *weights = &filter.weights[x * filter.stride];
        int32_t sum[3] = {kOneHalf, kOneHalf, kOneHalf};
        for (int tap = 0; tap < filter.taps[x].count; tap++, pixel += 3)
          for (int c = 0; c < 3; c++) sum[c] += pixel[c] * weights[tap];
        for (int c = 0; c < 3; c++) out[y * pitch + 3 * x + c] = ResampledLevel(sum[c]);
      }
    }
  }

  // Makes output row `y` from its taps' rows. They are padded to whole vectors, and so is it.
  static void Down(const uint8_t *rows, size_t pitch, const Filter &filter, int y, uint8_t *out) {
    const int32_t *weights = &filter.weights[y * filter.stride];
    const int taps = filter.taps[y].count;
    for (size_t begin = 0; begin < pitch; begin += kVector) {
      int32_t sums[kVector];
      std::fill_n(sums, kVector, kOneHalf);
      for (int tap = 0; tap < taps; tap++)
        for (int i = 0; i < kVector; i++) sums[i] += rows[tap * pitch + begin + i] * weights[tap];
      for (int i = 0; i < kVector; i++) out[begin + i] = ResampledLevel(sums[i]);
    }
  }

  static constexpr int kVector = 32;
};

#ifdef JIGSAW_AVX2
JIGSAW_AVX2 inline __m256i LoadHalves(const uint8_t *low, const uint8_t *high) {
  return _mm256_loadu2_m128i(reinterpret_cast<const __m128i *>(high),
                             reinterpret_cast<const __m128i *>(low));
}

JIGSAW_AVX2 inline void StoreLow(uint8_t *out, __m128i vector) {
  const int32_t low = _mm_cvtsi128_si32(vector);
  memcpy(out, &low, sizeof low);
}

struct Avx2Passes {
  struct Sum {
    __m256i high, low;

    JIGSAW_AVX2 Sum() : high(_mm256_setzero_si256()), low(_mm256_set1_epi32(kOneHalf)) {}

    JIGSAW_AVX2 void Add(__m256i values, const WeightPair &weights) {
      high = _mm256_add_epi32(high, _mm256_madd_epi16(values, _mm256_set1_epi32(weights.high)));
      low = _mm256_add_epi32(low, _mm256_madd_epi16(values, _mm256_set1_epi32(weights.low)));
    }

    // Packing them to bytes clips them.
    JIGSAW_AVX2 __m256i Levels() const {
      const __m256i sum = _mm256_add_epi32(_mm256_slli_epi32(high, WeightPair::kLowBits), low);
      return _mm256_srai_epi32(sum, kWeightBits);
    }
  };

  JIGSAW_AVX2 static void Across(Patch source, int top, int count, const Filter &filter,
                                 uint8_t *out, size_t pitch) {
    // A load takes 16 bytes, so rows where it could pass the end of the source are left out.
    const int64_t reach = 3 * (filter.taps.back().first - source.box.x + filter.stride) + 4;
    const int64_t safe = source.box.y + source.box.height - top - (reach - 1) / source.pitch;
    const int rows = safe < 4 || count < 4 ? 0 : std::min<int64_t>(safe, count);
    const int left = filter.taps.front().first;
    const int bytes = 3 * (filter.taps.back().first + filter.taps.back().count - left);
    for (int next = 0; next < rows; next += 4) {
      // A tile's rows are short and far apart, so the processor does not see them coming.
      for (int ahead = next + 8; ahead < std::min(next + 12, count); ahead++)
        for (int at = 0; at < bytes + 63; at += 64)
          __builtin_prefetch(source.At(top + ahead, left) + std::min(at, bytes - 1));
      const int y = std::min(next, rows - 4);  // the last four may overlap those before
      if (filter.most_taps <= 2)
        AcrossFourRows<2>(source, top + y, filter, out + y * pitch, pitch);
      else if (filter.most_taps <= 4)
        AcrossFourRows<4>(source, top + y, filter, out + y * pitch, pitch);
      else if (filter.most_taps <= 6)
        AcrossFourRows<6>(source, top + y, filter, out + y * pitch, pitch);
      else if (filter.most_taps <= 8)
        AcrossFourRows<8>(source, top + y, filter, out + y * pitch, pitch);
      else
        AcrossFourRows<0>(source, top + y, filter, out + y * pitch, pitch);
    }
    if (rows < count)
      PortablePasses::Across(source, top + rows, count - rows, filter, out + rows * pitch, pitch);
  }

  // A register's halves hold two rows. `kTaps` is a bound that lets the loop unroll, or 0. Each
  // store is of four bytes, whose last the next pixel overwrites, or which falls in the padding.
  template <int kTaps>
  JIGSAW_AVX2 static void AcrossFourRows(Patch source, int top, const Filter &filter, uint8_t *out,
                                         size_t pitch) {
    const __m256i first = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1));
    const __m256i second = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(6, -1, 9, -1, 7, -1, 10, -1, 8, -1, 11, -1, -1, -1, -1, -1));
    const int64_t step = source.pitch;
    const WeightPair *pairs = filter.pairs.data();
    const size_t pairs_a_pixel = filter.stride / 2;
    for (const Span taps : filter.taps) {
      const uint8_t *pixel = source.At(top, taps.first);
      Sum sums[2];
      for (int tap = 0; tap < (kTaps ? kTaps : taps.count); tap += 4) {
        for (int half = 0; half < 2; half++) {
          const uint8_t *upper = pixel + half * step + 3 * tap;
          const __m256i bytes = LoadHalves(upper, upper + 2 * step);
          sums[half].Add(_mm256_shuffle_epi8(bytes, first), pairs[tap / 2]);
          if (tap + 2 != kTaps) sums[half].Add(_mm256_shuffle_epi8(bytes, second), pairs[tap / 2 + 1]);
        }
      }
      const __m256i words = _mm256_packus_epi32(sums[0].Levels(), sums[1].Levels());
      const __m256i even = _mm256_packus_epi16(words, words), odd = _mm256_srli_epi64(even, 32);
      StoreLow(out, _mm256_castsi256_si128(even));
      StoreLow(out + pitch, _mm256_castsi256_si128(odd));
      StoreLow(out + 2 * pitch, _mm256_extracti128_si256(even, 1));
      StoreLow(out + 3 * pitch, _mm256_extracti128_si256(odd, 1));
      out += 3;
      pairs += pairs_a_pixel;
    }
  }

  JIGSAW_AVX2 static void Down(const uint8_t *rows, size_t pitch, const Filter &filter, int y,
                               uint8_t *out) {
    const WeightPair *pairs = &filter.pairs[y * filter.stride / 2];
    if (const int taps = filter.taps[y].count; taps <= 2)
      DownWith<2>(rows, pitch, pairs, taps, out);
    else if (taps <= 4)
      DownWith<4>(rows, pitch, pairs, taps, out);
    else
      DownWith<0>(rows, pitch, pairs, taps, out);
  }

  template <int kTaps>
  JIGSAW_AVX2 static void DownWith(const uint8_t *rows, size_t pitch,
                                   const WeightPair *__restrict pairs, int taps,
                                   uint8_t *__restrict out) {
    const __m256i zero = _mm256_setzero_si256();
    for (size_t begin = 0; begin < pitch; begin += PortablePasses::kVector) {
      Sum sums[4];
      for (int tap = 0; tap < (kTaps ? kTaps : taps); tap += 2) {
        const uint8_t *row = rows + tap * pitch + begin;
        const uint8_t *next = tap + 1 < taps ? row + pitch : row;  // if the same, its weight is 0
        const __m256i upper = _mm256_loadu_si256(reinterpret_cast<const __m256i *>(row));
        const __m256i lower = _mm256_loadu_si256(reinterpret_cast<const __m256i *>(next));
        const __m256i left = _mm256_unpacklo_epi8(upper, lower);
        const __m256i right = _mm256_unpackhi_epi8(upper, lower);
        sums[0].Add(_mm256_unpacklo_epi8(left, zero), pairs[tap / 2]);
        sums[1].Add(_mm256_unpackhi_epi8(left, zero), pairs[tap / 2]);
        sums[2].Add(_mm256_unpacklo_epi8(right, zero), pairs[tap / 2]);
        sums[3].Add(_mm256_unpackhi_epi8(right, zero), pairs[tap / 2]);
      }
      _mm256_storeu_si256(
          reinterpret_cast<__m256i *>(out + begin),
          _mm256_packus_epi16(_mm256_packus_epi32(sums[0].Levels(), sums[1].Levels()),
                              _mm256_packus_epi32(sums[2].Levels(), sums[3].Levels())));
    }
  }
};
#endif

// Holds a thread's working memory from one patch to the next.
class Resampler {
 public:
  // Returns the step's box, valid until the next call. A copy in each caller would treble the time
  // that compiling takes.
  template <typename Passes>
  __attribute__((noinline)) Patch Resample(Patch source, const Step &step) {
    const auto &[down, across, box] = step;
    constexpr size_t kVector = PortablePasses::kVector;
    across_.Make(across, box.x, box.width);
    down_.Make(down, box.y, box.height);
    const Span rows = down.Taps(Span{box.y, box.height});
    const size_t width = 3 * static_cast<size_t>(box.width), pitch = (width / kVector + 1) * kVector;
    narrowed_.resize(std::max(narrowed_.size(), pitch * rows.count));
    pixels_.resize(std::max(pixels_.size(), width * box.height + kVector));
    Passes::Across(source, rows.first, rows.count, across_, narrowed_.data(), pitch);
    for (int y = 0; y < box.height; y++)  // each row overwrites the padding of the one before
      Passes::Down(&narrowed_[pitch * (down_.taps[y].first - rows.first)], pitch, down_, y,
                   &pixels_[width * y]);
    return {pixels_.data(), box};
  }

 private:
  Filter across_, down_;
  std::vector<uint8_t> narrowed_, pixels_;
};

}  // namespace jigsaw
