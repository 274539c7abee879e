// The CPU's pixel work, as the operators call it. It is compiled apart, in cpu.cc: only these loops
// need -O3, which takes several times as long over DALI's headers.
#pragma once

#include "plan.h"

namespace jigsaw {

enum Element { kFloat32, kFloat16, kBFloat16, kUint8 };

// Writes a puzzle's output, from ListSources' patch for each slot.
void CutOnCpu(const int32_t *plan, const Geometry &geometry, const Patch *sources, Element element,
              void *out);

// Resizes a whole image, which may be turned.
void ResizeOnCpu(Patch image, Size size, bool bicubic, uint8_t *out);

}  // namespace jigsaw
