// Reads cases from standard input, and writes their tiles to standard output. Each image has an
// allocation of exactly its size, so AddressSanitizer sees any stray read.
//
// A case is int32 (engine, element, normalize, slots, tile, samples), then for each sample int32
// (height, width), its plan and its pixels. Engine 0 is the CUDA kernel, 1 the CPU operator's core,
// and 2 that core without vector instructions. Engine 3 is the JPEG probe: int32 size, then bytes.
#include <cstdio>
#include <cstdlib>

#include "cuda_shim.h"
#include "cut_cpu.h"
#include "jpeg_header.h"
#include "kernel.cuh"

using namespace jigsaw;

template <typename T>
std::vector<T> Read(size_t count) {
  std::vector<T> values(count);
  if (count && fread(values.data(), sizeof(T), count, stdin) != count) std::exit(0);
  return values;
}

template <typename Out>
void Run(int engine, Geometry geometry, int samples) {
  const size_t length = PlanLength(geometry.slots);
  const size_t each = 3 * geometry.slots * geometry.tile * geometry.tile;
  std::vector<std::vector<uint8_t>> pixels;
  std::vector<Image> images;
  std::vector<int32_t> plans;
  for (int sample = 0; sample < samples; sample++) {
    auto size = Read<int32_t>(2), plan = Read<int32_t>(length);
    plans.insert(plans.end(), plan.begin(), plan.end());
    pixels.push_back(Read<uint8_t>(3 * size[0] * size[1]));
    images.push_back({pixels.back().data(), size[0], size[1]});
  }
  std::vector<Out> out(each * samples);
  int32_t refused = 0;
  try {
    CpuCutter cutter;
    for (int sample = 0; sample < samples; sample++) {
      const int32_t *plan = &plans[sample * length];
      if (engine == 0 && NeedsResize(plan)) throw std::invalid_argument("as the operator does");
      if (engine == 0) CheckPlan(plan, geometry, images[sample]);
      if (engine == 1) cutter.Cut(plan, geometry, images[sample], &out[sample * each]);
      if (engine == 2) cutter.CutWith<PortableRows>(plan, geometry, images[sample], &out[sample * each]);
    }
    if (engine == 0)
      Launch(samples * geometry.slots * 3, kBlockWidth, kBlockHeight,
             [&] { CutKernel(images.data(), plans.data(), geometry, out.data()); });
  } catch (const std::invalid_argument &) {
    refused = 1;
  }
  fwrite(&refused, sizeof refused, 1, stdout);
  fwrite(out.data(), sizeof(Out), out.size(), stdout);
}

int main() {
  while (true) {
    const int engine = Read<int32_t>(1)[0];
    if (engine == 3) {
      auto file = Read<uint8_t>(Read<int32_t>(1)[0]);
      const Size size = CheckJpeg(file.data(), file.size());
      fwrite(&size, sizeof size, 1, stdout);
      continue;
    }
    auto header = Read<int32_t>(5);
    const Geometry geometry{header[2], header[3], static_cast<Normalize>(header[1])};
    if (header[0] == 0) Run<float>(engine, geometry, header[4]);
    if (header[0] == 1) Run<Float16>(engine, geometry, header[4]);
    if (header[0] == 2) Run<BFloat16>(engine, geometry, header[4]);
  }
}
