// Checks the CUDA kernel on a real card, and prints its bandwidth beside a device-to-device copy's.
// It needs nvcc and nothing else:
//
//   nvcc -O3 -std=c++17 --fmad=false -arch=native kernel_bench.cu launch.cu -o kernel_bench
#include <cuda_runtime.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

#include "launch.h"

using namespace jigsaw;

namespace {

constexpr int kRepeats = 50;

void Check(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "CUDA error: %s\n", cudaGetErrorString(status));
  std::exit(2);
}

template <typename T>
struct OnDevice {
  explicit OnDevice(size_t count) { Check(cudaMalloc(&data, count * sizeof(T))); }
  explicit OnDevice(const std::vector<T> &host) : OnDevice(host.size()) {
    Check(cudaMemcpy(data, host.data(), host.size() * sizeof(T), cudaMemcpyHostToDevice));
  }
  OnDevice(const OnDevice &) = delete;
  ~OnDevice() { cudaFree(data); }
  T *data = nullptr;
};

struct Case {
  int samples, grid, crop, tile;
};

// Windows anywhere in the crop, which asks more of the kernel than a real plan does.
std::vector<int32_t> RandomPlans(Case shape, std::mt19937 &random) {
  const int length = PlanLength(shape.grid * shape.grid);
  std::vector<int32_t> plans(static_cast<size_t>(shape.samples) * length);
  for (int sample = 0; sample < shape.samples; sample++) {
    int32_t *plan = &plans[static_cast<size_t>(sample) * length];
    std::fill(plan + kHeight, plan + kCropY, shape.crop);
    plan[kFlip] = random() % 2;
    plan[kGrey] = random() % 10 < 3;
    for (int at = kWindows; at < length; at++) plan[at] = random() % (shape.crop - shape.tile + 1);
  }
  return plans;
}

template <typename Out>
void CutOnHost(const uint8_t *image, int side, const int32_t *plan, Geometry geometry, Out *out) {
  const int tile = geometry.tile;
  std::vector<int32_t> values(tile * tile);
  for (int window = 0; window < geometry.slots * 3; window++) {
    const int32_t *corner = plan + kWindows + 2 * window;
    uint64_t sum = 0, squares = 0;
    for (int at = 0; at < tile * tile; at++) {
      const int x = plan[kFlip] ? tile - 1 - at % tile : at % tile;
      const uint8_t *pixel = image + 3 * ((corner[0] + at / tile) * side + corner[1] + x);
      values[at] = plan[kGrey] ? Grey(pixel[0], pixel[1], pixel[2]) : pixel[window % 3];
      sum += values[at];
      squares += values[at] * values[at];
    }
    const Affine affine = ChooseAffine(geometry.normalize, window % 3, sum, squares, tile * tile);
    for (int32_t value : values) Store(out++, Apply(affine, value));
  }
}

template <typename Work>
double Seconds(Work work) {
  cudaEvent_t start, stop;
  Check(cudaEventCreate(&start));
  Check(cudaEventCreate(&stop));
  work();
  Check(cudaEventRecord(start));
  for (int repeat = 0; repeat < kRepeats; repeat++) work();
  Check(cudaEventRecord(stop));
  Check(cudaEventSynchronize(stop));
  float milliseconds = 0;
  Check(cudaEventElapsedTime(&milliseconds, start, stop));
  Check(cudaEventDestroy(start));
  Check(cudaEventDestroy(stop));
  return milliseconds / 1000 / kRepeats;
}

template <typename Out>
bool Run(const char *element, Case shape, Normalize normalize) {
  std::mt19937 random(0);
  const Geometry geometry{shape.grid * shape.grid, shape.tile, normalize};
  const size_t image_bytes = 3 * static_cast<size_t>(shape.crop) * shape.crop;
  const size_t each = 3 * static_cast<size_t>(geometry.slots) * shape.tile * shape.tile;
  const size_t count = each * shape.samples;
  std::vector<uint8_t> pixels(image_bytes * shape.samples);
  for (uint8_t &value : pixels) value = static_cast<uint8_t>(random());
  const std::vector<int32_t> plans = RandomPlans(shape, random);

  OnDevice<uint8_t> device_pixels(pixels);
  std::vector<Image> images;
  std::vector<Out> expected(count), found(count);
  for (int sample = 0; sample < shape.samples; sample++) {
    const int32_t *plan = &plans[static_cast<size_t>(sample) * PlanLength(geometry.slots)];
    images.push_back({device_pixels.data + sample * image_bytes, shape.crop, shape.crop});
    CheckPlan(plan, geometry, images.back());
    CutOnHost(&pixels[sample * image_bytes], shape.crop, plan, geometry, &expected[sample * each]);
  }
  OnDevice<Image> device_images(images);
  OnDevice<int32_t> device_plans(plans);
  OnDevice<Out> out(count), copy(count);

  const double kernel = Seconds([&] {
    Check(LaunchCut(device_images.data, device_plans.data, shape.samples, geometry, out.data, nullptr));
  });
  const double copying = Seconds([&] {
    Check(cudaMemcpyAsync(copy.data, out.data, count * sizeof(Out), cudaMemcpyDeviceToDevice));
  });
  Check(cudaMemcpy(found.data(), out.data, count * sizeof(Out), cudaMemcpyDeviceToHost));
  const bool equal = memcmp(found.data(), expected.data(), count * sizeof(Out)) == 0;

  // Bytes read and written: one in for each value out, and for the copy the output twice.
  const char *names[] = {"none", "tile", "imagenet"};
  std::printf("%-6s %3d x %dx%d x %3d  %-8s  %-8s  %9.0f puzzles/s  %6.0f GB/s  (copy %6.0f GB/s)\n",
              equal ? "ok" : "WRONG", shape.samples, shape.grid, shape.grid, shape.tile, element,
              names[static_cast<int>(normalize)], shape.samples / kernel,
              count * (1 + sizeof(Out)) / kernel / 1e9, 2 * count * sizeof(Out) / copying / 1e9);
  return equal;
}

}  // namespace

int main() {
  cudaDeviceProp card;
  Check(cudaGetDeviceProperties(&card, 0));
  std::printf("%s (sm_%d%d)\n", card.name, card.major, card.minor);
  bool right = true;
  for (Case shape : {Case{256, 3, 255, 64}, Case{7, 4, 140, 33}}) {
    for (Normalize normalize : {Normalize::kTile, Normalize::kImageNet, Normalize::kNone}) {
      right &= Run<float>("float32", shape, normalize);
      right &= Run<Float16>("float16", shape, normalize);
      right &= Run<BFloat16>("bfloat16", shape, normalize);
    }
  }
  return right ? 0 : 1;
}
