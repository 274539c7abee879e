#include "cut_cpu.h"

namespace jigsaw {

static thread_local CpuCutter thread_cutter;

void CutOnCpu(const int32_t *plan, const Geometry &geometry, const Patch *sources, Element element,
              void *out) {
  CpuCutter &cutter = thread_cutter;
  WithBestLoops([&](auto loops) { cutter.Cut(loops, plan, geometry, sources, element, out); });
}

void ResizeOnCpu(Patch image, Size size, bool bicubic, uint8_t *out) {
  CpuCutter &cutter = thread_cutter;
  WithBestLoops([&](auto loops) {
    const Patch resized = cutter.Resize(loops, image, size, bicubic);
    memcpy(out, resized.data, Bytes(resized.box));
  });
}

}  // namespace jigsaw
