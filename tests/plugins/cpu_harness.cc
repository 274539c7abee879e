// Each request starts with an int32: 0 for the CPU operator's core, 1 for it without vector
// instructions (both followed by a batch), or 2 for the JPEG header check (int32 size, then bytes).
#include "cases.h"
#include "cut_cpu.h"
#include "jpeg_header.h"

void Cut(Case &batch, bool portable) {
  const Geometry geometry = batch.geometry;
  std::vector<Patch> sources;
  ListSources(batch.plans.data(), batch.rows, geometry, batch.decoded, batch.gathered.data(),
              batch.gathered.size(), sources);
  for (int row = 0; row < batch.rows; row++) {
    CpuCutter cutter;  // a new one, whose buffers are no larger than this row needs
    const int32_t *plan = &batch.plans[row * PlanLength(geometry)];
    void *out = &batch.out[batch.out.size() / batch.rows * row];
    const auto cut = [&](auto loops) {
      cutter.Cut(loops, plan, geometry, &sources[row * geometry.slots], Element(batch.element), out);
    };
    portable ? cut(PortableLoops{}) : WithBestLoops(cut);
  }
}

int main() {
  while (true) {
    const int engine = Read<int32_t>(1)[0];
    if (engine == 2) {
      auto file = Read<uint8_t>(Read<int32_t>(1)[0]);
      const Header header = CheckJpeg(file.data(), file.size());
      const int32_t fields[] = {header.height, header.width, header.orientation, header.grey};
      fwrite(fields, sizeof fields, 1, stdout);
      continue;
    }
    Case batch;
    batch.Run([&] { Cut(batch, engine); });
  }
}
