// Runs the CUDA kernel's source on the host. Each request starts with an int32: 0 for a batch that
// the DALI operator's launch.h packs, or 1 for a launch that launcher.py has packed.
#include <sanitizer/asan_interface.h>

#include <memory>
#include <utility>

#include "cases.h"
#include "fake_driver.cc"
#include "launch.h"

CUfunction Function(int element) {
  const char *names[] = {"cut_float32", "cut_float16", "cut_bfloat16", "cut_uint8"};
  CUfunction function;
  cuModuleGetFunction(&function, Tag<CUmodule>(2), names[element]);
  return function;
}

// A launch may allocate once on the device, and exactly what it has announced.
struct Memory {
  size_t device_bytes;
  std::vector<std::unique_ptr<uint8_t[]>> blocks = {};

  template <typename T>
  T *AllocateGPU(size_t count, size_t) {
    jigsaw::Require(count * sizeof(T) == std::exchange(device_bytes, 0), "Another allocation.");
    T *block = AllocatePinned<T>(count);
    ASAN_POISON_MEMORY_REGION(block, count * sizeof(T));
    return block;
  }

  template <typename T>
  T *AllocatePinned(size_t count) {
    return reinterpret_cast<T *>(blocks.emplace_back(new uint8_t[count * sizeof(T)]).get());
  }
};

void AsTheOperator() {
  Case batch;
  batch.Run([&] {
    LaunchCut({cuMemcpyHtoDAsync, cuLaunchKernel, cuGetErrorString}, Function(batch.element),
              Tag<CUstream>(3), [](size_t bytes) { return Memory{bytes}; }, batch.plans,
              batch.geometry, batch.decoded, batch.gathered.data(), batch.gathered.size(),
              batch.out.data());
  });
}

// int64 (element, blocks, threads, buffers, a bit for each pass), then
// for each buffer int64 (address, size) and its
// bytes. The first is the kernel's argument and the second the tiles. Wherever eight bytes hold a
// buffer's address in the launcher's process, they are given its address here; nothing else changes.
void AsTheLauncher() {
  const auto header = Read<int64_t>(5);
  std::vector<int64_t> addresses;
  std::vector<std::vector<uint8_t>> buffers;
  for (int at = 0; at < header[3]; at++) {
    const auto place = Read<int64_t>(2);
    addresses.push_back(place[0]);
    buffers.push_back(Read<uint8_t>(place[1]));
  }
  for (auto &buffer : buffers) {
    for (size_t at = 0; at + 8 <= buffer.size(); at += 8) {
      auto &word = reinterpret_cast<int64_t &>(buffer[at]);
      const size_t found = std::find(addresses.begin(), addresses.end(), word) - addresses.begin();
      if (word && found < buffers.size()) word = reinterpret_cast<int64_t>(buffers[found].data());
    }
  }
  void *parameters[] = {buffers[0].data()};
  int32_t refused = 0;
  for (int &pass = static_cast<CutArguments *>(parameters[0])->pass; pass <= kWritePass; pass++)
    if (header[4] >> pass & 1)
      refused |= cuLaunchKernel(Function(header[0]), header[1], 1, 1, header[2], 1, 1, 0,
                                Tag<CUstream>(3), parameters, nullptr);
  fwrite(&refused, sizeof refused, 1, stdout);
  fwrite(buffers[1].data(), 1, buffers[1].size(), stdout);
}

int main() {
  while (true) Read<int32_t>(1)[0] ? AsTheLauncher() : AsTheOperator();
}
