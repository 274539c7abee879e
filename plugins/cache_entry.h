// A file of the cache on disk. dali_jigsaw/reading/cache_entry.py has its format.
#pragma once

#include <string.h>

#include "jpeg_header.h"

namespace jigsaw {

struct Sums {
  uint64_t first, second;
  bool operator==(const Sums &) const = default;
};

struct EntryHeader {
  Sums sums;
  int64_t tag;
  uint32_t height, width, grey, unused[7];
};

// Fletcher's two sums of a multiple of eight 32-bit words. Each lane takes every eighth.
#ifdef __x86_64__
__attribute__((target_clones("avx2", "default")))
#endif
static Sums SumWords(const uint8_t *data, int64_t count) {
  using Pairs = uint64_t __attribute__((vector_size(32)));
  Pairs even{}, odd{}, sums_of_even{}, sums_of_odd{}, pairs;
  for (int64_t at = 0; at < count; at += 8) {
    memcpy(&pairs, data + 4 * at, sizeof pairs);
    sums_of_even += even += pairs & 0xFFFFFFFF;
    sums_of_odd += odd += pairs >> 32;
  }
  const Pairs lanes{0, 2, 4, 6}, first = even + odd;
  const Pairs second = 8 * (sums_of_even + sums_of_odd) - lanes * first - odd;
  return {first[0] + first[1] + first[2] + first[3], second[0] + second[1] + second[2] + second[3]};
}

// The same for pixels of any length, as if they were padded with zeros to a multiple of 64 bytes.
inline Sums SumPixels(const uint8_t *data, int64_t size) {
  const int64_t whole = size / 64 * 64;
  const Sums most = SumWords(data, whole / 4);
  if (whole == size) return most;
  uint8_t rest[64] = {};
  memcpy(rest, data + whole, size - whole);
  const Sums last = SumWords(rest, 16);
  return {most.first + last.first, most.second + 16 * most.first + last.second};
}

// Its tag, and the image's size only if the file is whole.
inline Header CheckEntry(const uint8_t *data, int64_t size) {
  EntryHeader header;
  if (size < static_cast<int64_t>(sizeof header)) return {};
  memcpy(&header, data, sizeof header);
  const uint64_t words = (uint64_t{3} * header.height * header.width + 63) / 64 * 16;
  const bool is_whole = static_cast<uint64_t>(size) == sizeof header + 4 * words &&
                        SumWords(data + sizeof header, words) == header.sums;
  if (!is_whole) return {.tag = header.tag};
  return {static_cast<int>(header.height), static_cast<int>(header.width), 1, header.grey != 0, header.tag};
}

}  // namespace jigsaw
