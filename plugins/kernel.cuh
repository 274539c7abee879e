// The CUDA kernels, which NVRTC compiles: a block resamples, cuts and normalises one tile.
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

// Each pixel redoes the pass across for the rows under it. That is a few times the arithmetic of
// two whole passes, and needs no memory between them, whose size would grow with the image.
__device__ inline void ResamplePixel(Patch source, const int32_t *across, const int32_t *down,
                                     uint8_t *out) {
  const int columns = across[1], rows = down[1];
  const uint8_t *line = source.At(down[0], across[0]);
  int32_t total[3] = {kOneHalf, kOneHalf, kOneHalf};
  for (int y = 0; y < rows; y++) {
    int32_t sum[3] = {kOneHalf, kOneHalf, kOneHalf};
    const uint8_t *pixel = line + y * source.pitch;
    for (int x = 0; x < columns; x++, pixel += source.step)
      for (int c = 0; c < 3; c++) sum[c] += pixel[c] * across[2 + x];
    for (int c = 0; c < 3; c++) total[c] += (sum[c] >> kWeightBits) * down[2 + y];
  }
  for (int c = 0; c < 3; c++) out[c] = static_cast<uint8_t>(total[c] >> kWeightBits);
}

// Makes the step's box in the block's scratch memory, and moves `scratch` past what it took.
__device__ inline Patch Resample(Patch source, const Step &step, int32_t *&scratch) {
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
                  down_filter + at / box.width * down_pitch, pixels + 3 * at);
  __syncthreads();  // the pixels are made
  scratch += StepWords(step);
  return {pixels, box};
}

// The value at position `at` of a tile's channel, counting row by row.
__device__ inline int32_t ReadValue(Patch patch, Box box, int channel, bool grey, bool flip, int at) {
  const int y = at / box.width, x = at % box.width;
  const uint8_t *pixel = patch.At(box.y + y, box.x + (flip ? box.width - 1 - x : x));
  return grey ? Grey(pixel[0], pixel[1], pixel[2]) : pixel[channel];
}

template <typename Out>
__device__ inline void CutTile(const CutArguments &arguments) {
  // A thread adds at most kMaxTile² / kBlockSize squares, which fits 32 bits.
  __shared__ uint32_t sums[3][kBlockSize + 1];  // + 1: the three readers use different banks
  __shared__ uint32_t squares[3][kBlockSize + 1];
  __shared__ Affine affines[3];

  const Geometry geometry = arguments.geometry;
  const int64_t block = blockIdx.x;
  const int slot = block % geometry.slots, tile = geometry.tile, area = tile * tile;
  const int32_t *plan = arguments.plans + block / geometry.slots * PlanLength(geometry.slots);
  int32_t *scratch = arguments.scratch + block * arguments.scratch_words;
  Patch patch = arguments.sources[block];
  if (ResizesImage(plan))
    patch = Resample(patch, ImageStep(plan, InResized(plan, TileBox(plan, slot, tile))), scratch);
  patch = FromCropCorner(plan, patch);
  if (ResizesCrop(plan)) patch = Resample(patch, CropStep(plan, TileBox(plan, slot, tile)), scratch);

  const bool grey = Slot(plan, slot)[kGrey], flip = plan[kFlip];
  const bool by_tile = geometry.normalize.by_tile;
  if (by_tile) {
    for (int channel = 0; channel < 3; channel++) {
      const Box box = ChannelBox(plan, slot, channel, tile);
      uint32_t sum = 0, square = 0;
      for (int at = threadIdx.x; at < area; at += kBlockSize) {
        const int32_t value = ReadValue(patch, box, channel, grey, flip, at);
        sum += value;
        square += value * value;
      }
      sums[channel][threadIdx.x] = sum;
      squares[channel][threadIdx.x] = square;
    }
    __syncthreads();  // the partial sums are stored
  }
  if (threadIdx.x < 3) {  // one thread a channel, since double precision is slow on most cards
    uint64_t sum = 0, square = 0;
    for (int thread = 0; by_tile && thread < kBlockSize; thread++) {
      sum += sums[threadIdx.x][thread];
      square += squares[threadIdx.x][thread];
    }
    affines[threadIdx.x] = ChooseAffine(geometry.normalize, threadIdx.x, sum, square, area);
  }
  __syncthreads();  // the affines are stored

  for (int channel = 0; channel < 3; channel++) {
    const Box box = ChannelBox(plan, slot, channel, tile);
    const Affine affine = affines[channel];
    Out *out = static_cast<Out *>(arguments.out) + (block * 3 + channel) * area;
    for (int at = threadIdx.x; at < area; at += kBlockSize)
      Store(out + at, Apply(affine, ReadValue(patch, box, channel, grey, flip, at)));
  }
}

}  // namespace jigsaw

// It needs about 80 registers. Left to aim at more blocks to a multiprocessor, the assembler spills.
#define JIGSAW_KERNEL(name, Out)                                      \
  extern "C" __global__ void __launch_bounds__(jigsaw::kBlockSize, 2) \
      name(const jigsaw::CutArguments arguments) {                    \
    jigsaw::CutTile<Out>(arguments);                                  \
  }

JIGSAW_KERNEL(cut_float32, float)
JIGSAW_KERNEL(cut_float16, jigsaw::Float16)
JIGSAW_KERNEL(cut_bfloat16, jigsaw::BFloat16)
JIGSAW_KERNEL(cut_uint8, uint8_t)
