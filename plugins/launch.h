// The boundary between the host compiler, which sees DALI, and nvcc, which never does.
#pragma once

#include <cuda_runtime_api.h>

#include "plan.h"

namespace jigsaw {

// One launch for the whole batch. Every pointer is to device memory.
template <typename Out>
cudaError_t LaunchCut(const Image *images, const int32_t *plans, int samples, Geometry geometry,
                      Out *out, cudaStream_t stream);

}  // namespace jigsaw
