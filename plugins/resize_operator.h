// fn.dali_jigsaw.resize: (decoded images, a table of their sizes) -> whole images as a cache holds
// them: upright, and resized as Pillow does it.
#pragma once

#include "cpu.h"
#include "operator_base.h"

namespace jigsaw {

class ResizeCpu : public RaggedOperator<dali::CPUBackend> {
 public:
  using RaggedOperator::RaggedOperator;

  bool SetupImpl(std::vector<dali::OutputDesc> &outputs, const dali::Workspace &ws) override {
    images_.clear();
    ListImages(ws.Input<dali::CPUBackend>(0), images_);
    ReadTable(ws.Input<dali::CPUBackend>(1), kFields, table_);
    Require(table_.size() == images_.size() * kFields, "The table must have a row for each image.");
    dali::TensorListShape<> shape(images_.size(), 3);
    for (size_t at = 0; at < images_.size(); at++) {
      const int32_t *row = &table_[at * kFields];
      CheckSpan(0, row[kWantedHeight], kMaxSide);
      CheckSpan(0, row[kWantedWidth], kMaxSide);
      images_[at] = Upright(images_[at], row[kTurn]);
      shape.set_tensor_shape(at, {row[kWantedHeight], row[kWantedWidth], 3});
    }
    outputs = {{shape, DALI_UINT8}};
    return true;
  }

  void RunImpl(dali::Workspace &ws) override {
    auto &output = ws.Output<dali::CPUBackend>(0);
    InParallel(ws, images_.size(), 1, [&](size_t at) {
      const int32_t *row = &table_[at * kFields];
      const Size size{row[kWantedHeight], row[kWantedWidth]};
      ResizeOnCpu(images_[at], size, row[kBicubic], output.mutable_tensor<uint8_t>(at));
    });
  }

 private:
  enum Field { kWantedHeight, kWantedWidth, kTurn, kBicubic, kFields };  // the turn is EXIF's orientation

  std::vector<int32_t> table_;
  std::vector<Patch> images_;
};

}  // namespace jigsaw
