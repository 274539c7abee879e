// Reads a batch from standard input, as the operators get it. Each buffer is an allocation of exactly
// its size, so AddressSanitizer sees any stray read.
//
// A batch is int32 (element, plans, JPEGs, images), a Geometry, the plans, and then
// for each image int32 (height, width) and its pixels. The first `JPEGs` images count as decoded.
#pragma once

#include <cstdio>
#include <cstdlib>

#include "patches.h"

using namespace jigsaw;

template <typename T>
std::vector<T> Read(size_t count) {
  std::vector<T> values(count);
  if (count && fread(values.data(), sizeof(T), count, stdin) != count) std::exit(0);
  return values;
}

struct Case {
  int element, rows;
  Geometry geometry;
  std::vector<int32_t> plans;
  std::vector<std::vector<uint8_t>> pixels;
  std::vector<Patch> decoded, in_host_memory;
  std::vector<uint8_t> gathered, out;

  Case() {
    const auto header = Read<int32_t>(4);
    element = header[0], rows = header[1];
    geometry = Read<Geometry>(1)[0];
    plans = Read<int32_t>(rows * PlanLength(geometry));
    for (int image = 0; image < header[3]; image++) {
      const auto size = Read<int32_t>(2);
      pixels.push_back(Read<uint8_t>(3 * size[0] * size[1]));
      const Patch patch{pixels.back().data(), {0, 0, size[0], size[1]}};
      if (image < header[2]) decoded.push_back(patch);
      in_host_memory.push_back(image < header[2] ? Patch{} : patch);
    }
    const size_t bytes[] = {4, 2, 2, 1};
    out.resize(size_t{3} * rows * geometry.slots * geometry.tile.Area() * bytes[element]);
  }

  // Gathers the patches and calls `cut`. Writes int32 (whether the plans were refused), then tiles.
  template <typename Cut>
  void Run(Cut cut) {
    int32_t refused = 0;
    try {
      std::vector<PatchCopy> copies;
      gathered.resize(ListCopies(plans.data(), rows, geometry, in_host_memory, copies));
      for (const PatchCopy &copy : copies) copy.Run(gathered.data());
      cut();
    } catch (const std::invalid_argument &) {
      refused = 1;
    }
    fwrite(&refused, sizeof refused, 1, stdout);
    fwrite(out.data(), 1, out.size(), stdout);
  }
};
