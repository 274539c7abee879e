// The arithmetic of a tile, shared by the CPU operator and the CUDA kernel.
// tiler.py, colour.py and effects.py in dali_jigsaw/puzzle are its twin; they agree to the bit.
#pragma once

#ifdef __CUDACC_RTC__  // NVRTC has the maths functions built in, and no standard headers
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using int32_t = int;
using uint32_t = unsigned;
using int64_t = long long;
using uint64_t = unsigned long long;
#define JIGSAW_HD __device__ inline
#else
#include <math.h>
#include <stdint.h>
#include <string.h>
#define JIGSAW_HD inline
#endif

namespace jigsaw {

struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

// output = (value - mean) * scale
struct Affine {
  float mean, scale;
};

struct Normalize {
  int by_tile;  // by each tile's and channel's own mean and deviation, and not by these
  Affine red, green, blue;
};

// BT.601 in 16-bit fixed point, which is how Pillow rounds it.
constexpr int32_t kGreyRed = 19595, kGreyGreen = 38470, kGreyBlue = 7471;

JIGSAW_HD int32_t Grey(int32_t red, int32_t green, int32_t blue) {
  return (red * kGreyRed + green * kGreyGreen + blue * kGreyBlue + (1 << 15)) >> 16;
}

// Of some levels. They are integers, so no result depends on the order in which they were added.
struct Moments {
  uint64_t sum, squares;
};

// One row of a colour matrix: what a channel takes of each channel, and of the mean grey level.
struct ColourMix {
  float red, green, blue, grey;
};

// From each channel's sum over `count` pixels, rounded to a 256th of a level.
JIGSAW_HD float MeanGrey(uint64_t red, uint64_t green, uint64_t blue, uint64_t count) {
  const uint64_t weighted = red * kGreyRed + green * kGreyGreen + blue * kGreyBlue;
  return static_cast<float>((256 * weighted + (count << 15)) / (count << 16)) / 256;
}

// The matrix is rounded so that the first three terms add exactly. The level is rounded down.
JIGSAW_HD uint8_t Mix(ColourMix mix, float mean_grey, float red, float green, float blue) {
  const float level = mix.red * red + mix.green * green + mix.blue * blue + mix.grey * mean_grey;
  return static_cast<uint8_t>(level > 255 ? 255 : level > 0 ? level : 0);
}

// A blur's weights are whole numbers that add up to this power of two.
constexpr int kBlurBits = 15;

JIGSAW_HD uint8_t BlurredLevel(uint32_t weighted_sum) {
  return static_cast<uint8_t>((weighted_sum + (1u << (kBlurBits - 1))) >> kBlurBits);
}

// Where a position outside a tile reads from. The edge is a mirror, and is not itself repeated.
JIGSAW_HD int Reflected(int at, int side) {
  if (at >= 0 && at < side) return at;
  if (side == 1) return 0;
  const int period = 2 * (side - 1), folded = (at < 0 ? -at : at) % period;
  return folded < side ? folded : period - folded;
}

JIGSAW_HD uint8_t Solarized(uint8_t level) { return level < 128 ? level : 255 - level; }

JIGSAW_HD Affine ChooseAffine(Normalize normalize, int channel, Moments moments, int count) {
  if (normalize.by_tile) {
    double mean = static_cast<double>(moments.sum) / count;
    double variance = static_cast<double>(moments.squares) / count - mean * mean;
    double deviation = variance > 1 ? sqrt(variance) : 1;
    return {static_cast<float>(mean), static_cast<float>(1 / deviation)};
  }
  if (channel == 0) return normalize.red;
  if (channel == 1) return normalize.green;
  return normalize.blue;
}

JIGSAW_HD float Apply(Affine affine, int32_t value) {
  return (static_cast<float>(value) - affine.mean) * affine.scale;
}

JIGSAW_HD uint32_t Bits(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

// Only with no normalisation, so the value is a whole level.
JIGSAW_HD void Store(uint8_t *out, float value) { *out = static_cast<uint8_t>(value); }

// Each other Store rounds to nearest, ties to even. Tiles are finite and far below 65,504, so
// the narrow types need no case for NaN or overflow.
JIGSAW_HD void Store(float *out, float value) { *out = value; }

JIGSAW_HD void Store(BFloat16 *out, float value) {
  uint32_t bits = Bits(value);
  out->bits = static_cast<uint16_t>((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}

JIGSAW_HD void Store(Float16 *out, float value) {
  uint32_t sign = (Bits(value) >> 16) & 0x8000;
  uint32_t magnitude = Bits(value) & 0x7FFFFFFF;
  uint32_t rebiased = magnitude - ((127u - 15u) << 23);
  uint32_t normal = (rebiased + 0xFFF + ((rebiased >> 13) & 1)) >> 13;
  // Floats near 0.5 are 2^-24 apart, as subnormal halves are, so this sum does the rounding.
  uint32_t subnormal = Bits(fabsf(value) + 0.5f) - Bits(0.5f);
  uint32_t small = magnitude < ((127u - 14u) << 23) ? ~0u : 0u;
  out->bits = static_cast<uint16_t>(sign | (subnormal & small) | (normal & ~small));
}

}  // namespace jigsaw
