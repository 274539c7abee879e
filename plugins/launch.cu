#include "kernel.cuh"
#include "launch.h"

namespace jigsaw {

template <typename Out>
cudaError_t LaunchCut(const Image *images, const int32_t *plans, int samples, Geometry geometry,
                      Out *out, cudaStream_t stream) {
  if (samples == 0) return cudaSuccess;
  const dim3 block(kBlockWidth, kBlockHeight);
  CutKernel<<<samples * geometry.slots * 3, block, 0, stream>>>(images, plans, geometry, out);
  return cudaGetLastError();
}

template cudaError_t LaunchCut(const Image *, const int32_t *, int, Geometry, float *, cudaStream_t);
template cudaError_t LaunchCut(const Image *, const int32_t *, int, Geometry, Float16 *, cudaStream_t);
template cudaError_t LaunchCut(const Image *, const int32_t *, int, Geometry, BFloat16 *, cudaStream_t);

}  // namespace jigsaw
