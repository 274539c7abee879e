// The CUDA kernel. It uses nothing but thread indices, shared memory and __syncthreads, so the
// tests can run this same source on the host (tests/plugins/cuda_shim.h).
#pragma once

#include "plan.h"

namespace jigsaw {

// A warp runs along a row of a tile, which makes its writes one contiguous run.
constexpr int kBlockWidth = 32, kBlockHeight = 4, kBlockSize = kBlockWidth * kBlockHeight;

__device__ inline int32_t ReadValue(const uint8_t *pixel, int channel, bool grey) {
  return grey ? Grey(pixel[0], pixel[1], pixel[2]) : pixel[channel];
}

// One block for each channel of each tile of each sample, in the output's order. The images are
// already resized, and CheckPlan has passed every plan.
template <typename Out>
__global__ void __launch_bounds__(kBlockSize)
    CutKernel(const Image *__restrict__ images, const int32_t *__restrict__ plans,
              Geometry geometry, Out *__restrict__ out) {
  __shared__ uint64_t sums[kBlockSize];
  __shared__ uint64_t squares[kBlockSize];
  __shared__ Affine shared_affine;

  const int tile = geometry.tile;
  const int channel = blockIdx.x % 3, slot = blockIdx.x / 3 % geometry.slots;
  const size_t sample = blockIdx.x / 3 / geometry.slots;
  const int thread = threadIdx.y * kBlockWidth + threadIdx.x;
  const int32_t *plan = plans + sample * PlanLength(geometry.slots);
  const int32_t *window = Window(plan, slot, channel);
  const bool grey = plan[kGrey], flip = plan[kFlip];
  const size_t pitch = 3 * static_cast<size_t>(images[sample].width);
  const size_t top = plan[kCropY] + window[0] - plan[kOriginY];
  const size_t left = plan[kCropX] + window[1] - plan[kOriginX];
  const uint8_t *corner = images[sample].data + top * pitch + 3 * left;

  uint64_t sum = 0, square = 0;
  if (geometry.normalize == Normalize::kTile) {  // the same in all threads, as barriers need
    for (int y = threadIdx.y; y < tile; y += kBlockHeight) {
      uint32_t row_sum = 0, row_square = 0;
      for (int x = threadIdx.x; x < tile; x += kBlockWidth) {
        const int32_t value = ReadValue(corner + y * pitch + 3 * x, channel, grey);
        row_sum += value;
        row_square += value * value;
      }
      sum += row_sum;
      square += row_square;
    }
    for (int half = kBlockSize / 2; half > 0; half /= 2) {
      if (thread >= half && thread < 2 * half) {
        sums[thread] = sum;
        squares[thread] = square;
      }
      __syncthreads();
      if (thread < half) {
        sum += sums[thread + half];
        square += squares[thread + half];
      }
    }
  }
  // One thread does this, since double precision is slow on most cards.
  if (thread == 0) shared_affine = ChooseAffine(geometry.normalize, channel, sum, square, tile * tile);
  __syncthreads();
  const Affine affine = shared_affine;

  out += static_cast<size_t>(blockIdx.x) * tile * tile;
  for (int y = threadIdx.y; y < tile; y += kBlockHeight) {
    for (int x = threadIdx.x; x < tile; x += kBlockWidth) {
      const int from = flip ? tile - 1 - x : x;
      Store(out + y * tile + x, Apply(affine, ReadValue(corner + y * pitch + 3 * from, channel, grey)));
    }
  }
}

}  // namespace jigsaw
