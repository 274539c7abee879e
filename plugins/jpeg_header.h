// Decides whether DALI may decode a file, and finds its size and orientation.
//
// The answer is yes only for a whole 8-bit grey or YCbCr JPEG, where DALI and
// Pillow give the same pixels. Any doubt is a no: Pillow then decodes the file or names its fault.
#pragma once

#include <stdint.h>
#include <stddef.h>

#include <algorithm>
#include <array>
#include <string_view>

namespace jigsaw {

struct Header {
  int height = 0, width = 0;  // once upright; both 0 for "no"
  int orientation = 0;        // EXIF's, from 1 to 8
  bool grey = false;          // whether it is stored with one channel
  int64_t tag = 0;            // of the disk cache's entry: which sample it holds
};

// What an EXIF block's first directory says: 1 to 8, 0 for nothing, or -1 where it is in doubt.
inline int ExifOrientation(const uint8_t *tiff, size_t size) {
  if (size < 8 || tiff[0] != tiff[1] || (tiff[0] != 'I' && tiff[0] != 'M')) return -1;
  auto number = [&](size_t at, int bytes) {
    size_t value = 0;
    for (int i = 0; i < bytes; i++) value = value << 8 | tiff[at + (tiff[0] == 'M' ? i : bytes - 1 - i)];
    return value;
  };
  size_t at = number(4, 4);
  if (number(2, 2) != 42 || at + 2 > size) return -1;
  size_t entries = number(at, 2);
  int orientation = 0;
  bool overruns = false;  // Pillow stops at an entry whose values lie outside the block
  for (at += 2; entries > 0; entries--, at += 12) {
    if (at + 12 > size) return -1;
    constexpr size_t kTypeBytes[] = {0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8};
    const size_t type = number(at + 2, 2), count = number(at + 4, 4);
    const size_t bytes = type < std::size(kTypeBytes) ? kTypeBytes[type] * count : 0;
    overruns |= bytes > 4 && number(at + 8, 4) + bytes > size;
    if (number(at, 2) != 0x112) continue;
    if (overruns || type != 3 || count != 1 || number(at + 8, 2) > 8) return -1;
    orientation = std::max<int>(1, number(at + 8, 2));  // some cameras write 0 for upright
  }
  return orientation;
}

// Whether XMP gives an orientation of 2 to 8, as `tiff:Orientation="6"` or `<tiff:Orientation>6`.
inline bool XmpTurns(std::string_view text) {
  constexpr std::string_view kName = "tiff:Orientation";
  for (size_t at = 0; (at = text.find(kName, at)) != text.npos;) {
    at += kName.size();
    if (text.substr(at, 3).find_first_of("2345678") != text.npos) return true;
  }
  return false;
}

// The next marker after entropy-coded data, or `end`. DALI decodes past a stray marker and returns
// a damaged picture where Pillow raises, so the whole scan has to be looked at.
inline const uint8_t *SkipScan(const uint8_t *at, const uint8_t *end) {
  auto starts_marker = [](const uint8_t *byte) -> uint8_t {
    return (byte[0] == 0xFF) & (byte[1] != 0) & ((byte[1] & 0xF8) != 0xD0);  // D0 to D7 restart
  };
  constexpr int kBlock = 256;  // looked at without a branch, so that the compiler vectorises it
  for (; end - at > kBlock; at += kBlock) {
    uint8_t any = 0;
    for (int i = 0; i < kBlock; i++) any |= starts_marker(at + i);
    if (any) break;
  }
  for (; end - at >= 2; at++)
    if (starts_marker(at)) return at;
  return end;
}

// Which bits of each coefficient a progressive JPEG's scans have given so far. Where some never
// come, decoders smooth the picture, each in its own way.
class Progression {
 public:
  // `body` is that of a start-of-scan segment.
  void Add(const uint8_t *body, ptrdiff_t length) {
    const int components = length > 0 ? body[0] : 0;
    if (length < 4 + 2 * components) return;
    const uint8_t *band = body + 1 + 2 * components;
    if ((band[2] & 0x0F) != 0) return;  // lower bits are still to come
    for (int at = 0; at < components; at++)
      for (int k = band[0]; k <= std::min<int>(band[1], 63); k++)
        finished_[body[1 + 2 * at]] |= uint64_t{1} << k;
  }

  bool IsComplete(int components) const {
    return std::count(finished_.begin(), finished_.end(), ~uint64_t{0}) == components;
  }

 private:
  std::array<uint64_t, 256> finished_{};  // by component
};

inline Header CheckJpeg(const uint8_t *at, size_t size) {
  using namespace std::string_view_literals;
  const uint8_t *end = at + size;
  if (size < 4 || at[0] != 0xFF || at[1] != 0xD8) return {};
  Header found;
  Progression progression;
  int exif_blocks = 0, orientation = 0, scans = 0;
  bool progressive = false, xmp_turns = false, not_ycbcr = false, colour = false;
  for (at += 2; end - at >= 2 && at[0] == 0xFF;) {
    const int marker = at[1];
    if (marker == 0xFF) {  // padding
      at++;
      continue;
    }
    if (marker == 0xD9) {
      if (scans == 0 || (progressive && !progression.IsComplete(colour ? 3 : 1))) return {};
      if (orientation < 0 || (orientation == 0 && xmp_turns) || exif_blocks > 1) return {};
      if (colour && not_ycbcr) return {};
      found.orientation = std::max(1, orientation);
      found.grey = !colour;
      if (orientation >= 5) std::swap(found.height, found.width);
      return found;
    }
    if (end - at < 4) return {};
    const ptrdiff_t length = (at[2] << 8 | at[3]) - 2;
    const uint8_t *body = at + 4;
    if (length < 0 || length > end - body) return {};
    at = body + length;
    const std::string_view text(reinterpret_cast<const char *>(body), length);

    if (marker == 0xC0 || marker == 0xC1 || marker == 0xC2) {
      if (found.height || length < 6 || body[0] != 8 || (body[5] != 1 && body[5] != 3)) return {};
      found = {body[1] << 8 | body[2], body[3] << 8 | body[4]};
      if (!found.height || !found.width) return {};
      colour = body[5] == 3;
      not_ycbcr |= length > 6 && body[6] == 'R';
      progressive = marker == 0xC2;
    } else if (marker == 0xDA) {
      if (!found.height || (scans++ > 0 && !progressive)) return {};
      progression.Add(body, length);
      at = SkipScan(at, end);
    } else if (marker == 0xC4 || marker == 0xDB || marker == 0xDD) {
      if (scans > 0 && !progressive) return {};
    } else if (scans > 0 || ((marker & 0xF0) != 0xE0 && marker != 0xFE)) {
      return {};
    } else if (marker == 0xEE && length >= 12 && text.substr(0, 5) == "Adobe" && body[11] == 0) {
      not_ycbcr = true;
    } else if (marker == 0xE1 && text.substr(0, 6) == "Exif\0\0"sv) {
      exif_blocks++;
      orientation = ExifOrientation(body + 6, length - 6);
    } else if (marker == 0xE1 && XmpTurns(text)) {
      xmp_turns = true;  // Pillow obeys it where EXIF is silent
    }
  }
  return {};
}

}  // namespace jigsaw
