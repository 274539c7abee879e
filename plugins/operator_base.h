// What our DALI operators share.
#pragma once

#include <atomic>

#include "dali/pipeline/operator/checkpointing/stateless_operator.h"
#include "dali/pipeline/operator/operator.h"
#include "patches.h"

namespace jigsaw {

// DALI's own Setup and Run insist that all inputs and outputs have one batch size. Ours differ on
// purpose: the decoder's batch is only the JPEGs, as in a conditional branch, and a table is one
// sample for the whole batch, since DALI spends microseconds on each sample of each input.
template <typename Backend>
class RaggedOperator : public dali::StatelessOperator<Backend> {
 public:
  explicit RaggedOperator(const dali::OpSpec &spec) : dali::StatelessOperator<Backend>(spec) {}

  bool Setup(std::vector<dali::OutputDesc> &outputs, const dali::Workspace &ws, bool) override {
    return this->SetupImpl(outputs, ws);
  }

  void Run(dali::Workspace &ws, bool) override { this->RunImpl(ws); }
};

inline Geometry ReadGeometry(const dali::OpSpec &spec) {
  const auto affine = spec.GetRepeatedArgument<float>("affine");
  Require(affine.size() == 6, "affine must be a mean and a scale for each channel.");
  const auto number = [&](const char *name) { return spec.GetArgument<int>(name); };
  const auto size = [&](const char *name, int most) {
    const auto sides = spec.GetRepeatedArgument<int>(name);
    Require(sides.size() == 2 && std::min(sides[0], sides[1]) > 0 && std::max(sides[0], sides[1]) <= most,
            "A size must be a height and a width, from 1 to its limit.");
    return Size{sides[0], sides[1]};
  };
  const Geometry geometry{
      number("slots"),
      size("crop", kMaxSide),
      size("window", kMaxTile),
      size("tile", kMaxTile),
      size("mosaic", 4096),
      number("bicubic") != 0,
      number("puzzle_jitter") != 0,
      number("tile_jitter") != 0,
      number("effect_columns"),
      {number("by_tile"), {affine[0], affine[1]}, {affine[2], affine[3]}, {affine[4], affine[5]}}};
  Require(geometry.slots > 0 && geometry.slots <= 4096, "slots must lie between 1 and 4096.");
  Require(geometry.mosaic.Area() == 1 || geometry.mosaic.Area() == geometry.slots, "mosaic must fit slots.");
  Require(geometry.effect_columns == 0 || (geometry.effect_columns > 1 && geometry.effect_columns < 4096),
          "effect_columns must be 0, or lie between 2 and 4095.");
  return geometry;
}

// Adds each sample of a batch of images to `patches`.
template <typename Backend>
void ListImages(const dali::TensorList<Backend> &images, std::vector<Patch> &patches) {
  for (int sample = 0; sample < images.num_samples(); sample++) {
    const auto &shape = images.tensor_shape(sample);
    Require(images.type() == DALI_UINT8 && shape.size() == 3 && shape[2] == 3 &&
                shape[0] <= kMaxSide && shape[1] <= kMaxSide,
            "Images must be uint8 RGB in HWC layout, as fn.decoders.image gives them.");
    patches.push_back({images.template tensor<uint8_t>(sample),
                       {0, 0, static_cast<int>(shape[0]), static_cast<int>(shape[1])}});
  }
}

// Copies the rows of every sample of `input` into `rows`.
template <typename T>
void ReadTable(const dali::TensorList<dali::CPUBackend> &input, int columns, std::vector<T> &rows) {
  rows.clear();
  for (int sample = 0; sample < input.num_samples(); sample++) {
    const auto &shape = input.tensor_shape(sample);
    Require(input.type() == dali::type2id<T>::value && shape.size() > 0 &&
                shape[shape.size() - 1] == columns,
            "A plan or an image table has the wrong type or length.");
    rows.insert(rows.end(), input.tensor<T>(sample), input.tensor<T>(sample) + volume(shape));
  }
}

// Calls `work(item)` for each item, `run` neighbouring items at a time. It makes one task
// for each thread, since a task costs more than a small item.
template <typename Work>
void InParallel(dali::Workspace &ws, size_t items, size_t run, Work work) {
  auto &threads = ws.GetThreadPool();
  std::atomic<size_t> next{0};
  for (size_t task = 0; task < std::min<size_t>(threads.NumThreads(), (items + run - 1) / run); task++)
    threads.AddWork([&](int) {
      for (size_t first; (first = next.fetch_add(run)) < items;)
        for (size_t item = first; item < std::min(items, first + run); item++) work(item);
    });
  threads.RunAll();
}

}  // namespace jigsaw
