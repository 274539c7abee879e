// The operators that bring the read stage's memory into the graph, with no Python for each sample.
// What they copy goes to DALI's own buffers, which it pins when a GPU is to read them.
#pragma once

#include "operator_base.h"
#include "png_header.h"

namespace jigsaw {

// The image table has a row of int64 for each image, the JPEGs and PNGs first. Whoever feeds it keeps the
// memory at its addresses alive until the batch is out. dali_jigsaw/operator/layout.py writes it.
enum ImageField {
  kAddress,
  kJpegBytes,  // 0 for pixels
  kTop,        // for a JPEG, the region to decode; for pixels, 0, 0, height and width
  kLeft,
  kBottom,
  kRight,
  kImageFields,
};

// image table -> a sample for each file: its bytes, and where its region starts and ends.
// With no file these are empty batches, for which DALI skips the decoder.
class GatherJpegs : public RaggedOperator<dali::CPUBackend> {
 public:
  using RaggedOperator::RaggedOperator;

  bool SetupImpl(std::vector<dali::OutputDesc> &outputs, const dali::Workspace &ws) override {
    ReadTable(ws.Input<dali::CPUBackend>(0), kImageFields, table_);
    std::vector<dali::TensorShape<>> lengths;
    for (size_t at = 0; at < table_.size() && table_[at + kJpegBytes] > 0; at += kImageFields)
      lengths.push_back({Copy(&table_[at], nullptr)});
    const auto pairs = dali::uniform_list_shape(lengths.size(), dali::TensorShape<>{2});
    outputs = {{lengths.empty() ? pairs : dali::TensorListShape<>(lengths), DALI_UINT8},
               {pairs, DALI_INT32},
               {pairs, DALI_INT32}};
    return true;
  }

  void RunImpl(dali::Workspace &ws) override {
    auto &jpegs = ws.Output<dali::CPUBackend>(0);
    InParallel(ws, jpegs.num_samples(), 8, [&](size_t image) {
      const int64_t *row = &table_[image * kImageFields];
      Copy(row, jpegs.mutable_tensor<uint8_t>(image));
      std::copy_n(row + kTop, 2, ws.Output<dali::CPUBackend>(1).mutable_tensor<int32_t>(image));
      std::copy_n(row + kBottom, 2, ws.Output<dali::CPUBackend>(2).mutable_tensor<int32_t>(image));
    });
  }

 private:
  static int64_t Copy(const int64_t *row, uint8_t *out) {
    return CopyForDecoder(reinterpret_cast<const uint8_t *>(row[kAddress]), row[kJpegBytes], out);
  }

  std::vector<int64_t> table_;
};

// image table -> a sample for each image that is pixels. Without `copy` they stay where they are.
class GatherImages : public RaggedOperator<dali::CPUBackend> {
 public:
  explicit GatherImages(const dali::OpSpec &spec)
      : RaggedOperator(spec), copies_(spec.GetArgument<bool>("copy")) {}

  bool HasContiguousOutputs() const override { return copies_; }

  bool SetupImpl(std::vector<dali::OutputDesc> &outputs, const dali::Workspace &ws) override {
    ReadTable(ws.Input<dali::CPUBackend>(0), kImageFields, table_);
    std::vector<dali::TensorShape<>> shapes;
    images_.clear();
    for (size_t at = 0; at < table_.size(); at += kImageFields) {
      if (table_[at + kJpegBytes]) continue;
      images_.push_back(reinterpret_cast<void *>(table_[at + kAddress]));
      shapes.push_back({table_[at + kBottom], table_[at + kRight], 3});
    }
    shape_ = shapes.empty() ? dali::TensorListShape<>(0, 3) : dali::TensorListShape<>(shapes);
    outputs = {{shape_, DALI_UINT8}};
    return copies_;
  }

  void RunImpl(dali::Workspace &ws) override {
    auto &output = ws.Output<dali::CPUBackend>(0);
    if (copies_) {
      InParallel(ws, images_.size(), 1, [&](size_t at) {
        memcpy(output.raw_mutable_tensor(at), images_[at], shape_.tensor_size(at));
      });
      return;
    }
    output.Reset();
    output.SetContiguity(dali::BatchContiguity::Noncontiguous);
    output.set_type(DALI_UINT8);
    output.set_sample_dim(3);
    output.SetSize(images_.size());
    for (size_t at = 0; at < images_.size(); at++)
      output.SetSample(at, std::shared_ptr<void>(images_[at], [](void *) {}), shape_.tensor_size(at),
                       output.is_pinned(), shape_[at], DALI_UINT8, output.device_id(), output.order());
  }

 private:
  const bool copies_;
  std::vector<int64_t> table_;
  std::vector<void *> images_;
  dali::TensorListShape<> shape_;
};

// (plans, image table) -> one sample: of the images that are pixels, only what the tiles need.
class GatherPatches : public RaggedOperator<dali::CPUBackend> {
 public:
  explicit GatherPatches(const dali::OpSpec &spec)
      : RaggedOperator(spec), geometry_(ReadGeometry(spec)) {}

  bool SetupImpl(std::vector<dali::OutputDesc> &outputs, const dali::Workspace &ws) override {
    const int length = PlanLength(geometry_);
    ReadTable(ws.Input<dali::CPUBackend>(0), length, plans_);
    ReadTable(ws.Input<dali::CPUBackend>(1), kImageFields, table_);
    images_.clear();
    for (size_t at = 0; at < table_.size(); at += kImageFields) {
      const int64_t *row = &table_[at];
      images_.push_back({row[kJpegBytes] ? nullptr : reinterpret_cast<const uint8_t *>(row[kAddress]),
                         {0, 0, static_cast<int>(row[kBottom]), static_cast<int>(row[kRight])}});
    }
    const int64_t bytes = ListCopies(plans_.data(), plans_.size() / length, geometry_, images_, copies_);
    outputs = {{dali::uniform_list_shape(1, dali::TensorShape<>{bytes}), DALI_UINT8}};
    return true;
  }

  void RunImpl(dali::Workspace &ws) override {
    auto *gathered = ws.Output<dali::CPUBackend>(0).mutable_tensor<uint8_t>(0);
    InParallel(ws, copies_.size(), geometry_.slots, [&](size_t at) { copies_[at].Run(gathered); });
  }

 private:
  const Geometry geometry_;
  std::vector<int32_t> plans_;
  std::vector<int64_t> table_;
  std::vector<Patch> images_;
  std::vector<PatchCopy> copies_;
};

}  // namespace jigsaw
