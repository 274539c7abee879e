// The CUDA kernels, which NVRTC compiles: they resample and cut tiles, jitter their colour, blur,
// solarise and normalise them. kernel_arguments.h says how the work is divided.
//
// They use nothing but thread indices, shared memory and __syncthreads, so the tests can run this
// same source on the host (tests/plugins/cuda_shim.h). Every branch around a barrier depends on the
// block alone.
#pragma once

#include "kernel_arguments.h"

namespace jigsaw {

__device__ inline void MakeFilter(const Axis &axis, int first, int count, int32_t *filter) {
  for (int at = threadIdx.x; at < count; at += kBlockSize) {
    int32_t *row = filter + at * FilterPitch(axis);
    const Span taps = axis.Weights(first + at, row + 2);
    row[0] = taps.first;
    row[1] = taps.count;
  }
}

__device__ inline int32_t Level(const uint8_t *pixel, int channel, bool grey) {
  return grey ? Grey(pixel[0], pixel[1], pixel[2]) : pixel[channel];
}

// Each pixel redoes the pass across for the rows under it. That is a few times the arithmetic of
// two whole passes, and needs no memory between them, whose size would grow with the image.
__device__ inline void ResamplePixel(Patch source, const int32_t *across, const int32_t *down,
                                     bool grey, uint8_t *out) {
  const int columns = across[1], rows = down[1];
  const uint8_t *line = source.At(down[0], across[0]);
  int32_t total[3] = {kOneHalf, kOneHalf, kOneHalf};
  for (int y = 0; y < rows; y++) {
    int32_t sum[3] = {kOneHalf, kOneHalf, kOneHalf};
    const uint8_t *pixel = line + y * source.pitch;
    for (int x = 0; x < columns; x++, pixel += source.step)
      for (int c = 0; c < 3; c++) sum[c] += Level(pixel, c, grey) * across[2 + x];
    for (int c = 0; c < 3; c++) total[c] += ResampledLevel(sum[c]) * down[2 + y];
  }
  for (int c = 0; c < 3; c++) out[c] = static_cast<uint8_t>(ResampledLevel(total[c]));
}

// Makes the step's box in the block's scratch memory, and moves `scratch` past what it took.
__device__ inline Patch Resample(Patch source, const Step &step, int32_t *&scratch, bool grey = false) {
  const Axis &down = step.down, &across = step.across;
  const Box box = step.box;
  const int64_t across_pitch = FilterPitch(across), down_pitch = FilterPitch(down);
  int32_t *across_filter = scratch, *down_filter = scratch + box.width * across_pitch;
  uint8_t *pixels = reinterpret_cast<uint8_t *>(down_filter + box.height * down_pitch);
  MakeFilter(across, box.x, box.width, across_filter);
  MakeFilter(down, box.y, box.height, down_filter);
  __syncthreads();  // the filters are made
  for (int at = threadIdx.x; at < box.height * box.width; at += kBlockSize)
    ResamplePixel(source, across_filter + at % box.width * across_pitch,
                  down_filter + at / box.width * down_pitch, grey, pixels + 3 * at);
  __syncthreads();  // the pixels are made
  scratch += StepWords(step);
  return {pixels, box};
}

// What one block works on.
struct Band {
  const int32_t *plan;
  int64_t puzzle, tile_number;
  int slot;
  Span rows;
  int pixels, area;  // in the band, and in its whole tile
  uint8_t *levels;   // its first red one; green is `area` further on
};

__device__ inline Band OwnBand(const CutArguments &arguments) {
  const Geometry geometry = arguments.geometry;
  const Size tile = geometry.tile;
  const int area = tile.Area(), bands = BandCount(tile);
  const int64_t number = blockIdx.x / bands, puzzle = number / geometry.slots;
  const Span rows = BandRows(tile, blockIdx.x % bands);
  return {arguments.plans + puzzle * PlanLength(geometry),
          puzzle,
          number,
          static_cast<int>(number % geometry.slots),
          rows,
          rows.count * tile.width,
          area,
          arguments.levels + number * 3 * area + rows.first * tile.width};
}

// Sets each level of the band to `level_of(at, channel)`, and stores their moments for the next pass.
template <typename LevelOf>
__device__ inline void FillBand(const CutArguments &arguments, const Band &band, LevelOf level_of) {
  __shared__ uint32_t sums[3][kBlockSize + 1];  // + 1: the three readers use different banks
  __shared__ uint32_t squares[3][kBlockSize + 1];
  BandMoments own{};
  for (int at = threadIdx.x; at < band.pixels; at += kBlockSize) {
    const int32_t levels[3] = {level_of(at, 0), level_of(at, 1), level_of(at, 2)};
    for (int c = 0; c < 3; c++) {
      band.levels[c * band.area + at] = static_cast<uint8_t>(levels[c]);
      own.sum[c] += levels[c];
      own.squares[c] += levels[c] * levels[c];
    }
  }
  for (int c = 0; c < 3; c++) {
    sums[c][threadIdx.x] = own.sum[c];
    squares[c][threadIdx.x] = own.squares[c];
  }
  __syncthreads();  // the partial sums are stored
  if (const int channel = threadIdx.x; channel < 3) {
    uint32_t sum = 0, square = 0;
    for (int thread = 0; thread < kBlockSize; thread++) {
      sum += sums[channel][thread];
      square += squares[channel][thread];
    }
    BandMoments &stored = arguments.moments[int64_t{kWritePass} * blockIdx.x + arguments.pass];
    stored.sum[channel] = sum;
    stored.squares[channel] = square;
  }
}

// Of one channel of `count` tiles, as the pass before this one left them.
__device__ inline Moments Measure(const CutArguments &arguments, int64_t first, int count, int channel) {
  int pass = arguments.pass - 1;
  while (!IsNeeded(pass, arguments.geometry)) pass--;
  const int bands = BandCount(arguments.geometry.tile);
  Moments moments{};
  for (int64_t block = first * bands; block < (first + count) * bands; block++) {
    const BandMoments &stored = arguments.moments[kWritePass * block + pass];
    moments.sum += stored.sum[channel];
    moments.squares += stored.squares[channel];
  }
  return moments;
}

__device__ inline void CutBand(const CutArguments &arguments, const Band &band) {
  const int32_t *plan = band.plan;
  const Geometry &geometry = arguments.geometry;
  const Size tile = geometry.tile;
  const Box in_crop = BandBox(plan, geometry, band.slot, band.rows);
  int32_t *scratch = arguments.scratch + blockIdx.x * arguments.scratch_words;
  Patch patch = arguments.sources[band.tile_number];
  if (ResizesImage(plan))
    patch = Resample(patch, ImageStep(plan, geometry, InResized(plan, geometry, in_crop)), scratch);
  patch = FromCropCorner(plan, patch);
  if (ResizesCrop(plan, geometry)) patch = Resample(patch, CropStep(plan, geometry, in_crop), scratch);

  const bool grey = Slot(plan, band.slot)[kGrey], flip = plan[kFlip];
  const bool upside_down = plan[kVerticalFlip];
  if (ResizesWindow(geometry)) {
    patch = Mirrored(patch, in_crop, upside_down, flip);
    patch.box.y = WindowRows(geometry, band.rows).first;
    patch.box.x = 0;
    patch = Resample(patch, WindowStep(geometry, band.rows), scratch, grey);
    FillBand(arguments, band, [&](int at, int channel) -> int32_t { return patch.data[3 * at + channel]; });
    return;
  }
  const Box boxes[3] = {ChannelBox(plan, band.slot, 0, tile), ChannelBox(plan, band.slot, 1, tile),
                        ChannelBox(plan, band.slot, 2, tile)};
  FillBand(arguments, band, [&](int at, int channel) -> int32_t {
    const Box box = boxes[channel];
    const int row = band.rows.first + at / tile.width, x = at % tile.width;
    const int y = upside_down ? tile.height - 1 - row : row;
    return Level(patch.At(box.y + y, box.x + (flip ? box.width - 1 - x : x)), channel, grey);
  });
}

__device__ inline void JitterBand(const CutArguments &arguments, const Band &band) {
  __shared__ uint64_t sums[3];
  const Geometry geometry = arguments.geometry;
  const bool is_puzzles = arguments.pass == kPuzzleJitterPass;
  const int tiles = is_puzzles ? geometry.slots : 1;
  const int64_t first = is_puzzles ? band.puzzle * geometry.slots : band.tile_number;
  if (threadIdx.x < 3) sums[threadIdx.x] = Measure(arguments, first, tiles, threadIdx.x).sum;
  __syncthreads();  // the channels' sums are stored

  const float mean_grey = MeanGrey(sums[0], sums[1], sums[2], uint64_t{1} * tiles * band.area);
  const int32_t *matrix =
      is_puzzles ? PuzzleMatrix(band.plan, geometry) : TileMatrix(band.plan, geometry, band.slot);
  const ColourMix mixes[3] = {MatrixRow(matrix, 0), MatrixRow(matrix, 1), MatrixRow(matrix, 2)};
  FillBand(arguments, band, [&](int at, int channel) -> int32_t {
    const uint8_t *red = band.levels + at;
    return Mix(mixes[channel], mean_grey, red[0], red[band.area], red[2 * band.area]);
  });
}

// One level of a row or a column of `side` levels, which lie `step` apart.
__device__ inline uint8_t BlurAt(Effects effects, const uint8_t *line, int step, int side, int at) {
  uint32_t sum = effects.weights[0] * line[at * step];
  for (int tap = 1; tap <= effects.radius; tap++)
    sum += effects.weights[tap] *
           (line[Reflected(at - tap, side) * step] + line[Reflected(at + tap, side) * step]);
  return BlurredLevel(sum);
}

// The pass across writes to its own memory, from which the pass down reads other bands' rows too.
__device__ inline void BlurBand(const CutArguments &arguments, const Band &band) {
  const Effects effects = EffectsOf(band.plan, arguments.geometry);
  const int height = arguments.geometry.tile.height, width = arguments.geometry.tile.width;
  uint8_t *across = arguments.across + band.tile_number * 3 * band.area;
  if (arguments.pass == kAcrossPass) {
    for (int c = 0; c < 3; c++)
      for (int at = threadIdx.x; at < band.pixels; at += kBlockSize)
        across[c * band.area + band.rows.first * width + at] =
            BlurAt(effects, band.levels + c * band.area + at / width * width, 1, width, at % width);
    return;
  }
  FillBand(arguments, band, [&](int at, int channel) -> int32_t {
    const uint8_t *column = across + channel * band.area + at % width;
    const uint8_t level = BlurAt(effects, column, width, height, band.rows.first + at / width);
    return effects.solarize ? Solarized(level) : level;
  });
}

template <typename Out>
__device__ inline void WriteBand(const CutArguments &arguments, const Band &band) {
  __shared__ Affine affines[3];
  const Geometry geometry = arguments.geometry;
  if (threadIdx.x < 3) {  // one thread a channel, since double precision is slow on most cards
    const Moments moments = Measure(arguments, band.tile_number, 1, threadIdx.x);
    affines[threadIdx.x] = ChooseAffine(geometry.normalize, threadIdx.x, moments, band.area);
  }
  __syncthreads();  // the affines are stored

  const int64_t pitch = OutputPitch(geometry);
  Out *puzzle = static_cast<Out *>(arguments.out) + band.puzzle * geometry.slots * 3 * band.area;
  for (int channel = 0; channel < 3; channel++) {
    const Affine affine = affines[channel];
    Out *out = puzzle + OutputOffset(geometry, band.slot, channel) + band.rows.first * pitch;
    for (int at = threadIdx.x; at < band.pixels; at += kBlockSize)
      Store(out + at / geometry.tile.width * pitch + at % geometry.tile.width,
            Apply(affine, band.levels[channel * band.area + at]));
  }
}

template <typename Out>
__device__ inline void RunPass(const CutArguments &arguments) {
  const Band band = OwnBand(arguments);
  if (arguments.pass == kCutPass)
    CutBand(arguments, band);
  else if (arguments.pass == kWritePass)
    WriteBand<Out>(arguments, band);
  else if (arguments.pass == kAcrossPass || arguments.pass == kDownPass)
    BlurBand(arguments, band);
  else
    JitterBand(arguments, band);
}

}  // namespace jigsaw

// It needs about 80 registers. Left to aim at more blocks to a multiprocessor, the assembler spills.
#define JIGSAW_KERNEL(name, Out)                                      \
  extern "C" __global__ void __launch_bounds__(jigsaw::kBlockSize, 2) \
      name(const jigsaw::CutArguments arguments) {                    \
    jigsaw::RunPass<Out>(arguments);                                  \
  }

JIGSAW_KERNEL(cut_float32, float)
JIGSAW_KERNEL(cut_float16, jigsaw::Float16)
JIGSAW_KERNEL(cut_bfloat16, jigsaw::BFloat16)
JIGSAW_KERNEL(cut_uint8, uint8_t)
