// Antialiased bilinear resampling of one patch of an image, equal to the bit to the same patch of
// Pillow's whole resized image: 22-bit weights, across and then down, 8 bits between the passes.
#pragma once

#include <algorithm>
#include <vector>

#include "plan.h"

#ifdef __x86_64__
#include <immintrin.h>
#define JIGSAW_AVX2 __attribute__((target("avx2")))
#endif

namespace jigsaw {

constexpr int kWeightBits = 22;
constexpr int32_t kOneHalf = 1 << (kWeightBits - 1);

// Which input pixels make each output pixel along one axis, and with what weights.
struct Filter {
  std::vector<int> first, taps;
  std::vector<int32_t> weights;  // `stride` for each output pixel, padded with zeros
  int stride = 0;

  // Covers outputs [begin, begin + count) of `size` pixels resized to `resized`, where the input
  // holds `held` pixels from `origin` on.
  void Make(int size, int resized, int begin, int count, int origin, int held) {
    double scale = static_cast<double>(size) / resized;
    double reach = std::max(scale, 1.0), inverse = 1 / reach;
    CheckSpan("pixels under the filter", 0, static_cast<int64_t>(std::min<double>(reach, size)), held);
    stride = (2 * static_cast<int>(ceil(reach)) + 1 + 3) / 4 * 4;
    first.resize(count);
    taps.resize(count);
    weights.assign(static_cast<size_t>(count) * stride, 0);
    for (int i = 0; i < count; i++) {
      double centre = (begin + i + 0.5) * scale;
      int64_t low = std::max<int64_t>(static_cast<int64_t>(centre - reach + 0.5), 0);
      int64_t high = std::min<int64_t>(static_cast<int64_t>(centre + reach + 0.5), size);
      CheckSpan("pixels under the filter", low - origin, high - origin, held);
      auto triangle = [&](int64_t at) {
        return std::max(1 - fabs((at - centre + 0.5) * inverse), 0.0);
      };
      double total = 0;
      for (int64_t at = low; at < high; at++) total += triangle(at);
      int32_t *row = &weights[static_cast<size_t>(i) * stride];
      for (int64_t at = low; at < high; at++)
        row[at - low] = static_cast<int32_t>(0.5 + triangle(at) / total * (1 << kWeightBits));
      first[i] = static_cast<int>(low - origin);
      taps[i] = static_cast<int>(high - low);
    }
  }
};

// Patches hold a pixel in 32 bits, red lowest, so that later loops vectorise without shuffles.
inline uint32_t Pack(uint32_t red, uint32_t green, uint32_t blue) {
  return red | green << 8 | blue << 16;
}

// The two loops that compilers do not vectorise well, for any processor. `end` is the end of the
// image, which the wide loads of the other version must stay before.
struct PortableRows {
  static void Widen(const uint8_t *row, const uint8_t *, int count, uint32_t *out) {
    for (int x = 0; x < count; x++) out[x] = Pack(row[3 * x], row[3 * x + 1], row[3 * x + 2]);
  }

  static void ResampleTwo(const uint8_t *const rows[2], const uint8_t *, const Filter &filter,
                          uint32_t *const out[2]) {
    for (int r = 0; r < 2; r++) {
      for (size_t x = 0; x < filter.first.size(); x++) {
        const uint8_t *pixel = rows[r] + 3 * static_cast<size_t>(filter.first[x]);
        const int32_t *weights = &filter.weights[x * filter.stride];
        int32_t red = kOneHalf, green = kOneHalf, blue = kOneHalf;
        for (int tap = 0; tap < filter.taps[x]; tap++, pixel += 3) {
          red += pixel[0] * weights[tap];
          green += pixel[1] * weights[tap];
          blue += pixel[2] * weights[tap];
        }
        out[r][x] = Pack(red >> kWeightBits, green >> kWeightBits, blue >> kWeightBits);
      }
    }
  }
};

#ifdef JIGSAW_AVX2
struct Avx2Rows {
  JIGSAW_AVX2 static __m256i LoadTwo(const uint8_t *low, const uint8_t *high) {
    return _mm256_loadu2_m128i(reinterpret_cast<const __m128i *>(high),
                               reinterpret_cast<const __m128i *>(low));
  }

  JIGSAW_AVX2 static void Widen(const uint8_t *row, const uint8_t *end, int count, uint32_t *out) {
    const __m256i spread = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 2, -1, 3, 4, 5, -1, 6, 7, 8, -1, 9, 10, 11, -1));
    int x = 0;
    for (; x + 8 <= count && end - (row + 3 * x) >= 12 + 16; x += 8) {
      __m256i pixels = _mm256_shuffle_epi8(LoadTwo(row + 3 * x, row + 3 * x + 12), spread);
      _mm256_storeu_si256(reinterpret_cast<__m256i *>(out + x), pixels);
    }
    PortableRows::Widen(row + 3 * x, end, count - x, out + x);
  }

  // One row in each half of a register, four taps a load.
  JIGSAW_AVX2 static void ResampleTwo(const uint8_t *const rows[2], const uint8_t *end,
                                      const Filter &filter, uint32_t *const out[2]) {
    if (end - rows[1] < 3 * (static_cast<int64_t>(filter.first.back()) + filter.stride) + 4)
      return PortableRows::ResampleTwo(rows, end, filter, out);
    __m256i pick[4];
    for (int tap = 0; tap < 4; tap++) {
      int red = ~0xFF | 3 * tap;  // a shuffle index with its top bit set gives zero
      pick[tap] = _mm256_setr_epi32(red, red + 1, red + 2, -1, red, red + 1, red + 2, -1);
    }
    const uint8_t *upper = rows[0], *lower = rows[1];
    uint32_t *upper_out = out[0], *lower_out = out[1];
    const int *first = filter.first.data(), *taps = filter.taps.data();
    const int32_t *weights = filter.weights.data();
    const size_t count = filter.first.size(), stride = filter.stride;
    for (size_t x = 0; x < count; x++, weights += stride) {
      __m256i sum = _mm256_set1_epi32(kOneHalf);
      for (int group = 0; group < taps[x]; group += 4) {
        size_t offset = 3 * static_cast<size_t>(first[x] + group);
        __m256i bytes = LoadTwo(upper + offset, lower + offset);
        for (int tap = 0; tap < 4; tap++)
          sum = _mm256_add_epi32(sum, _mm256_mullo_epi32(_mm256_shuffle_epi8(bytes, pick[tap]),
                                                         _mm256_set1_epi32(weights[group + tap])));
      }
      sum = _mm256_srai_epi32(sum, kWeightBits);
      sum = _mm256_packus_epi32(sum, sum);
      sum = _mm256_packus_epi16(sum, sum);
      upper_out[x] = _mm256_extract_epi32(sum, 0);
      lower_out[x] = _mm256_extract_epi32(sum, 4);
    }
  }
};
#endif

struct Box {
  int y, x, height, width;
};

// Holds a thread's working memory from one patch to the next.
class Resampler {
 public:
  // Returns `box` of the resized image as packed pixels, valid until the next call.
  template <typename Rows>
  const uint32_t *Patch(const int32_t *plan, Image image, Box box) {
    const size_t pitch = 3 * static_cast<size_t>(image.width), width = box.width;
    const uint8_t *end = image.data + pitch * image.height;
    patch_.resize(width * box.height);
    if (!NeedsResize(plan)) {
      const uint8_t *row = image.data + pitch * (box.y - plan[kOriginY]) +
                           3 * static_cast<size_t>(box.x - plan[kOriginX]);
      for (int y = 0; y < box.height; y++)
        Rows::Widen(row + pitch * y, end, box.width, &patch_[width * y]);
      return patch_.data();
    }
    across_.Make(plan[kWidth], plan[kResizedWidth], box.x, box.width, plan[kOriginX], image.width);
    down_.Make(plan[kHeight], plan[kResizedHeight], box.y, box.height, plan[kOriginY], image.height);
    const int top = down_.first.front(), count = down_.first.back() + down_.taps.back() - top;
    narrowed_.resize(width * count);
    for (int y = 0; y < count; y += 2) {
      int next = std::min(y + 1, count - 1);
      const uint8_t *rows[2] = {image.data + pitch * (top + y), image.data + pitch * (top + next)};
      uint32_t *out[2] = {&narrowed_[width * y], &narrowed_[width * next]};
      Rows::ResampleTwo(rows, end, across_, out);
    }
    for (int y = 0; y < box.height; y++)
      Blend(&narrowed_[width * (down_.first[y] - top)], width,
            &down_.weights[static_cast<size_t>(y) * down_.stride], down_.taps[y], &patch_[width * y]);
    return patch_.data();
  }

 private:
  void Blend(const uint32_t *__restrict rows, size_t width, const int32_t *weights, int taps,
             uint32_t *__restrict out) {
    sums_.assign(3 * width, kOneHalf);
    uint32_t *__restrict red = sums_.data(), *__restrict green = red + width,
                         *__restrict blue = green + width;
    for (int tap = 0; tap < taps; tap++, rows += width) {
      const uint32_t weight = weights[tap];
      for (size_t x = 0; x < width; x++) {
        red[x] += (rows[x] & 255) * weight;
        green[x] += (rows[x] >> 8 & 255) * weight;
        blue[x] += (rows[x] >> 16) * weight;
      }
    }
    for (size_t x = 0; x < width; x++)
      out[x] = Pack(red[x] >> kWeightBits, green[x] >> kWeightBits, blue[x] >> kWeightBits);
  }

  Filter across_, down_;
  std::vector<uint32_t> narrowed_, patch_, sums_;
};

}  // namespace jigsaw
