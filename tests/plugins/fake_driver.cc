// A stand-in for libcuda.so.1 whose device is the host: a launch runs the kernel's own source on
// threads. It is compiled against the real cuda.h, so its signatures are the driver's.
#include <cuda.h>

#include <cstdlib>
#include <string>

#include "cuda_shim.h"

// For faults that the tests plant in a copy of the kernel, and switch on one at a time.
[[maybe_unused]] static bool Planted(int number) {
  static const char *chosen = getenv("PLANTED");
  return chosen && atoi(chosen) == number;
}

#include "kernel.cuh"

using Kernel = void (*)(jigsaw::CutArguments);

// Handles need more than 32 bits, so that a caller that truncates one is caught.
template <typename Handle>
static Handle Tag(uintptr_t number) {
  return reinterpret_cast<Handle>(uintptr_t{1} << 40 | number);
}

static thread_local int contexts_pushed;

static CUresult Holds(bool condition) { return condition ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; }

CUresult cuInit(unsigned flags) { return Holds(flags == 0); }
CUresult cuDriverGetVersion(int *version) { return *version = 12040, CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int *count) { return *count = 2, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *device, int number) { return *device = number, Holds(number < 2); }
CUresult cuGetErrorString(CUresult, const char **text) { return *text = "invalid argument", CUDA_SUCCESS; }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  *value = device == 1 ? CU_COMPUTEMODE_EXCLUSIVE_PROCESS : CU_COMPUTEMODE_DEFAULT;
  return Holds(attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_MODE);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice) {
  return *context = Tag<CUcontext>(1), CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) { return contexts_pushed++, Holds(context == Tag<CUcontext>(1)); }
CUresult cuCtxPopCurrent(CUcontext *) { return Holds(contexts_pushed-- == 1); }

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  return *module = Tag<CUmodule>(2), Holds(contexts_pushed && memcmp(image, "\177ELF", 4) == 0);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *text) {
  const std::string name = text;
  const Kernel kernel = name == "cut_float32"    ? cut_float32
                        : name == "cut_float16"  ? cut_float16
                        : name == "cut_bfloat16" ? cut_bfloat16
                        : name == "cut_uint8"    ? cut_uint8
                                                 : nullptr;
  *function = reinterpret_cast<CUfunction>(kernel);
  return Holds(kernel && module == Tag<CUmodule>(2));
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
  memcpy(reinterpret_cast<void *>(to), from, bytes);
  return Holds(stream == Tag<CUstream>(3));
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                        unsigned threads, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream stream, void **parameters, void **extra) {
  if (!blocks || grid_y * grid_z * block_y * block_z != 1 || shared || extra ||
      stream != Tag<CUstream>(3))
    return CUDA_ERROR_INVALID_VALUE;
  const auto arguments = *static_cast<jigsaw::CutArguments *>(parameters[0]);
  Launch(blocks, threads, [&] { reinterpret_cast<Kernel>(function)(arguments); });
  return CUDA_SUCCESS;
}
