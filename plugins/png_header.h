// Decides whether DALI may decode a PNG, and copies one without what libpng would complain of.
//
// The answer is yes only for a whole, opaque, upright 8-bit image. Any doubt is a no: Pillow then
// decodes the file or names its fault.
#pragma once

#include <string.h>

#include "jpeg_header.h"

namespace jigsaw {

inline constexpr std::string_view kPngSignature = "\x89PNG\r\n\x1a\n";

inline uint32_t BigEndian(const uint8_t *at) {
  return uint32_t{at[0]} << 24 | at[1] << 16 | at[2] << 8 | at[3];
}

// Table k has the CRC of each byte followed by k zeros, so that 16 bytes are taken at a time.
inline constexpr auto kCrcTables = [] {
  std::array<std::array<uint32_t, 256>, 16> tables{};
  for (uint32_t byte = 0; byte < 256; byte++) {
    uint32_t crc = byte;
    for (auto &table : tables) {
      for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320 : 0);
      table[byte] = crc;
    }
  }
  return tables;
}();

inline uint32_t Crc32(const uint8_t *at, size_t size) {
  uint32_t crc = ~0u;
  for (; size >= 16; at += 16, size -= 16) {
    uint32_t next = 0;
    for (int i = 15; i >= 4; i--) next ^= kCrcTables[15 - i][at[i]];
    for (int i = 0; i < 4; i++) next ^= kCrcTables[15 - i][at[i] ^ (crc >> 8 * i & 0xFF)];
    crc = next;
  }
  for (; size > 0; at++, size--) crc = crc >> 8 ^ kCrcTables[0][*at ^ (crc & 0xFF)];
  return ~crc;
}

struct Chunk {
  std::string_view type, body;
  const uint8_t *start;  // of its length, type, body and CRC
  size_t size;
};

// Whether the file is a PNG whose chunks reach IEND, and `visit` accepted each.
template <typename Visit>
bool ForEachChunk(const uint8_t *at, size_t size, Visit visit) {
  const uint8_t *end = at + size;
  if (size < 8 || memcmp(at, kPngSignature.data(), 8) != 0) return false;
  for (at += 8; end - at >= 12 && BigEndian(at) <= static_cast<size_t>(end - at - 12);) {
    const char *text = reinterpret_cast<const char *>(at);
    const Chunk chunk{{text + 4, 4}, {text + 8, BigEndian(at)}, at, size_t{12} + BigEndian(at)};
    if (!visit(chunk)) return false;
    if (chunk.type == "IEND") return chunk.body.empty();
    at += chunk.size;
  }
  return false;
}

inline bool IsCritical(std::string_view type) { return (type[0] & 0x20) == 0; }

inline Header CheckPng(const uint8_t *data, size_t size) {
  constexpr int kGrey = 0, kRgb = 2, kPalette = 3, kMostSide = 65535;
  Header found;
  int colour = -1;
  bool has_palette = false, has_pixels = false;
  std::string_view previous;
  const bool is_sound = ForEachChunk(data, size, [&](const Chunk &chunk) {
    const auto [type, body, start, length] = chunk;
    if (Crc32(start + 4, length - 8) != BigEndian(start + length - 4)) return false;
    const bool is_first = previous.empty(), follows_pixels = previous == "IDAT";
    previous = type;
    if (is_first) {
      if (type != "IHDR" || body.size() != 13 || body[8] != 8 || body[10] || body[11]) return false;
      const uint32_t width = BigEndian(start + 8), height = BigEndian(start + 12);
      if (width > kMostSide || height > kMostSide) return false;
      colour = body[9];
      found = {static_cast<int>(height), static_cast<int>(width), 1, colour == kGrey};
      const bool is_opaque = colour == kGrey || colour == kRgb || colour == kPalette;
      return width && height && is_opaque && start[20] <= 1;
    }
    if (type == "PLTE") {  // with fewer colours, an index may lie past its end
      const bool is_usual = colour == kPalette && body.size() == 768 && !has_palette && !has_pixels;
      return has_palette = is_usual;
    }
    if (type == "IDAT") {
      const bool is_in_place = has_pixels ? follows_pixels : has_palette == (colour == kPalette);
      return has_pixels = is_in_place;
    }
    if (type == "tEXt" || type == "zTXt" || type == "iTXt")  // which may hold an orientation
      return !body.starts_with("exif") && !body.starts_with("Raw profile type exif") &&
             !(body.starts_with("XML:") && (XmpTurns(body) || body.find("<x") == body.npos));
    if (type == "IEND") return has_pixels;
    return !IsCritical(type) && type != "tRNS" && type != "eXIf" && type != "acTL";
  });
  return is_sound ? found : Header{};
}

// Returns the copy's size; with no `out` it only counts. libpng prints about odd colour profiles and
// the like, none of which changes a pixel, so a PNG keeps only its critical chunks.
inline size_t CopyForDecoder(const uint8_t *data, size_t size, uint8_t *out) {
  size_t copied = 0;
  const auto copy = [&](const uint8_t *from, size_t length) {
    if (out) memcpy(out + copied, from, length);
    copied += length;
    return true;
  };
  const bool is_png = size >= 8 && memcmp(data, kPngSignature.data(), 8) == 0;
  copy(data, is_png ? 8 : size);
  ForEachChunk(data, size, [&](const Chunk &chunk) {
    return !IsCritical(chunk.type) || copy(chunk.start, chunk.size);
  });
  return copied;
}

}  // namespace jigsaw
