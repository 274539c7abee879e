// Uploads a batch's plans and launches the CUDA kernel, for the DALI operator.
//
// Only the driver is called, and it is found at run time, so the operator links no CUDA runtime and
// fits any driver. No DALI, so that the tests can run this against a stand-in for the driver.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <algorithm>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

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

// Where each of a launch's arrays lies in one allocation. DALI's scratchpad doubles its block
// whenever one is full, so an allocation for each array would take up to three times the room.
class DeviceLayout {
 public:
  template <typename T>
  struct Array {
    size_t offset, count;

    T *In(uint8_t *memory) const {
#ifdef __SANITIZE_ADDRESS__  // the tests poison the allocation, and so the gaps between the arrays
      ASAN_UNPOISON_MEMORY_REGION(memory + offset, count * sizeof(T));
#endif
      return count ? reinterpret_cast<T *>(memory + offset) : nullptr;
    }
  };

  template <typename T>
  Array<T> Add(size_t count) {
    const size_t offset = bytes_;
    bytes_ += (count * sizeof(T) / kAlignment + 1) * kAlignment;
    return {offset, count};
  }

  size_t bytes() const { return bytes_; }

  static constexpr size_t kAlignment = 256;

 private:
  size_t bytes_ = 0;
};

// `make_memory(device_bytes)` returns what hands out pinned and device memory that stays valid until
// the stream has passed this point, as DALI's scratchpad does. So must `gathered`, if it is pinned.
template <typename MakeMemory>
void LaunchCut(const Driver &driver, CUfunction kernel, CUstream stream, MakeMemory make_memory,
               const std::vector<int32_t> &plans, Geometry geometry,
               const std::vector<Patch> &decoded, const uint8_t *gathered, int64_t gathered_bytes,
               void *out) {
  const int length = PlanLength(geometry), bands = BandCount(geometry.tile);
  const size_t rows = plans.size() / length, tiles = rows * geometry.slots, blocks = tiles * bands;
  if (tiles == 0) return;
  // The plans are checked before they size anything. The sources are listed again below, once the
  // patches have an address on the device.
  std::vector<Patch> sources;
  ListSources(plans.data(), rows, geometry, decoded, gathered, gathered_bytes, sources);
  int64_t words = 0;
  for (size_t at = 0; at < tiles; at++) {
    const int32_t *plan = &plans[at / geometry.slots * length];
    for (int band = 0; band < bands; band++)
      words = std::max(words, ScratchWords(plan, geometry, at % geometry.slots, BandRows(geometry.tile, band)));
  }

  DeviceLayout layout;
  const auto patches = layout.Add<uint8_t>(gathered_bytes);
  const auto plan_rows = layout.Add<int32_t>(plans.size());
  const auto tile_sources = layout.Add<Patch>(tiles);
  const auto scratch = layout.Add<int32_t>(words * blocks);
  const auto levels = layout.Add<uint8_t>(tiles * 3 * geometry.tile.Area());
  const auto blurred = layout.Add<uint8_t>(geometry.effect_columns ? levels.count : 0);
  const auto moments = layout.Add<BandMoments>(blocks * kWritePass);
  auto memory = make_memory(layout.bytes());
  uint8_t *device = memory.template AllocateGPU<uint8_t>(layout.bytes(), DeviceLayout::kAlignment);

  auto upload = [&]<typename T>(const T *host, DeviceLayout::Array<T> array) {
    const auto target = reinterpret_cast<CUdeviceptr>(array.In(device));
    if (target) driver.Check(driver.upload(target, host, array.count * sizeof(T), stream));
    return array.In(device);
  };
  // A copy from pageable memory may make the host wait for the stream.
  auto stage = [&]<typename T>(const std::vector<T> &values, DeviceLayout::Array<T> array) {
    T *pinned = memory.template AllocatePinned<T>(values.size());
    std::copy(values.begin(), values.end(), pinned);
    return upload(pinned, array);
  };
  ListSources(plans.data(), rows, geometry, decoded, upload(gathered, patches), gathered_bytes, sources);
  CutArguments arguments{stage(plans, plan_rows),
                         stage(sources, tile_sources),
                         scratch.In(device),
                         levels.In(device),
                         blurred.In(device),
                         moments.In(device),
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
