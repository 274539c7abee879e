// Uploads a batch's plans and launches the CUDA kernel, for the DALI operator.
//
// Only the driver is called, and it is found at run time, so the operator links no CUDA runtime and
// fits any driver. No DALI, so that the tests can run this against a stand-in for the driver.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <algorithm>

#include "kernel_arguments.h"
#include "patches.h"

namespace jigsaw {

struct Driver {
  decltype(&cuMemcpyHtoDAsync_v2) upload;
  decltype(&cuLaunchKernel) launch;
  decltype(&cuGetErrorString) explain;

  static Driver Load() {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    Require(library, "The NVIDIA driver's libcuda.so.1 does not load.");
    return {reinterpret_cast<decltype(upload)>(dlsym(library, "cuMemcpyHtoDAsync_v2")),
            reinterpret_cast<decltype(launch)>(dlsym(library, "cuLaunchKernel")),
            reinterpret_cast<decltype(explain)>(dlsym(library, "cuGetErrorString"))};
  }

  void Check(CUresult result) const {
    if (result == CUDA_SUCCESS) return;
    const char *text = nullptr;
    explain(result, &text);
    throw std::runtime_error(std::string("CUDA failed: ") + (text ? text : "an unknown error"));
  }
};

// `memory` hands out pinned and device memory that stays valid until the stream has passed this
// point, as DALI's scratchpad does. So must `gathered`, if it is pinned.
template <typename Memory>
void LaunchCut(const Driver &driver, CUfunction kernel, CUstream stream, Memory &memory,
               const std::vector<int32_t> &plans, Geometry geometry,
               const std::vector<Patch> &decoded, const uint8_t *gathered, int64_t gathered_bytes,
               void *out) {
  auto upload = [&]<typename T>(const T *host, size_t count) {
    if (count == 0) return static_cast<T *>(nullptr);
    T *device = memory.template AllocateGPU<T>(count);
    driver.Check(driver.upload(reinterpret_cast<CUdeviceptr>(device), host, count * sizeof(T), stream));
    return device;
  };
  // A copy from pageable memory may make the host wait for the stream.
  auto stage = [&]<typename T>(const std::vector<T> &values) {
    T *pinned = memory.template AllocatePinned<T>(values.size());
    std::copy(values.begin(), values.end(), pinned);
    return upload(pinned, values.size());
  };

  const int length = PlanLength(geometry), tile = geometry.tile, bands = BandCount(tile);
  std::vector<Patch> sources;
  ListSources(plans.data(), plans.size() / length, geometry, decoded,
              upload(gathered, gathered_bytes), gathered_bytes, sources);
  if (sources.empty()) return;
  const size_t blocks = sources.size() * bands;
  int64_t words = 0;
  for (size_t at = 0; at < sources.size(); at++) {
    const int32_t *plan = &plans[at / geometry.slots * length];
    for (int band = 0; band < bands; band++) {
      const Box in_crop = BandBox(plan, at % geometry.slots, tile, BandRows(tile, band));
      words = std::max(words, ScratchWords(plan, in_crop));
    }
  }
  const size_t levels = sources.size() * 3 * tile * tile;
  CutArguments arguments{stage(plans),
                         stage(sources),
                         words ? memory.template AllocateGPU<int32_t>(words * blocks) : nullptr,
                         memory.template AllocateGPU<uint8_t>(levels),
                         geometry.effect_columns ? memory.template AllocateGPU<uint8_t>(levels) : nullptr,
                         memory.template AllocateGPU<BandMoments>(blocks * kWritePass),
                         out,
                         words,
                         kCutPass,
                         geometry};
  void *parameters[] = {&arguments};  // which a launch copies
  for (; arguments.pass <= kWritePass; arguments.pass++)
    if (IsNeeded(arguments.pass, geometry))
      driver.Check(driver.launch(kernel, blocks, 1, 1, kBlockSize, 1, 1, 0, stream, parameters, nullptr));
}

}  // namespace jigsaw
