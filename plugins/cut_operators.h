// fn.dali_jigsaw.cut: (plans, decoded JPEGs[, the other images or their patches]) -> normalised tiles.
// Each sample of `plans` is one plan or a table of them, and its output has the same leading axes.
#pragma once

#include "buffer_pool.h"
#include "cpu.h"
#include "dali/core/device_guard.h"
#include "dali/kernels/dynamic_scratchpad.h"
#include "launch.h"
#include "operator_base.h"

namespace jigsaw {

template <typename Backend>
class CutOperator : public RaggedOperator<Backend> {
 public:
  explicit CutOperator(const dali::OpSpec &spec)
      : RaggedOperator<Backend>(spec),
        geometry_(ReadGeometry(spec)),
        takes_patches_(spec.GetArgument<bool>("patches")) {
    const auto element = spec.GetArgument<std::string>("element");
    type_ = element == "float32"    ? DALI_FLOAT
            : element == "float16"  ? DALI_FLOAT16
            : element == "bfloat16" ? DALI_INT16  // DALI has no bfloat16
            : element == "uint8"    ? DALI_UINT8
                                    : DALI_NO_TYPE;
    Require(type_ != DALI_NO_TYPE, "element must be float32, float16, bfloat16 or uint8.");
  }

  // False: RunImpl supplies the output's memory.
  bool SetupImpl(std::vector<dali::OutputDesc> &, const dali::Workspace &ws) override {
    const auto &plans = ws.Input<dali::CPUBackend>(0);
    ReadTable(plans, PlanLength(geometry_), plans_);
    const int64_t pictures = geometry_.slots / geometry_.mosaic.Area();
    const int64_t height = geometry_.mosaic.height * geometry_.tile.height;
    const dali::TensorShape<> puzzle{pictures, 3, height, OutputPitch(geometry_)};
    shape_ = dali::TensorListShape<>(plans.num_samples(), plans.sample_dim() + 3);
    for (int sample = 0; sample < plans.num_samples(); sample++)
      shape_.set_tensor_shape(
          sample, shape_cat(plans.tensor_shape(sample).first(plans.sample_dim() - 1), puzzle));
    layout_ = plans.sample_dim() == 1 ? "FCHW" : "";

    decoded_.clear();
    ListImages(ws.Input<Backend>(1), decoded_);
    if (ws.NumInput() > 2 && !takes_patches_) ListImages(ws.Input<Backend>(2), decoded_);
    if (ws.NumInput() > 2 && takes_patches_) {
      const auto &gathered = ws.Input<dali::CPUBackend>(2);
      Require(gathered.num_samples() == 1, "The gathered patches must be one sample.");
      gathered_ = gathered.template tensor<uint8_t>(0);
      gathered_bytes_ = gathered.shape().num_elements();
    }
    return false;
  }

 protected:
  const Geometry geometry_;
  const bool takes_patches_;
  daliDataType_t type_;
  dali::TensorListShape<> shape_;
  dali::TensorLayout layout_;
  std::vector<int32_t> plans_;
  std::vector<Patch> decoded_;
  const uint8_t *gathered_ = nullptr;
  int64_t gathered_bytes_ = 0;
};

class CutCpu : public CutOperator<dali::CPUBackend> {
 public:
  using CutOperator::CutOperator;

  void RunImpl(dali::Workspace &ws) override {
    auto &output = ws.Output<dali::CPUBackend>(0);
    const size_t bytes = shape_.num_elements() * dali::TypeTable::GetTypeInfo(type_).size();
    if (output.is_pinned()) {  // on its way to a GPU, so DALI's page-locked pool should hold it
      output.Resize(shape_, type_, dali::BatchContiguity::Contiguous);
    } else {
      if (!buffers_ || buffers_->bytes() < bytes) buffers_ = std::make_shared<BufferPool>(bytes);
      output.ShareData(buffers_->Take(), bytes, false, shape_, type_, output.device_id(),
                       output.order());
    }
    output.SetLayout(layout_);
    auto *out = static_cast<uint8_t *>(output.raw_mutable_tensor(0));
    const Element element = type_ == DALI_FLOAT     ? kFloat32
                            : type_ == DALI_FLOAT16 ? kFloat16
                            : type_ == DALI_UINT8   ? kUint8
                                                    : kBFloat16;
    const size_t slots = geometry_.slots, length = PlanLength(geometry_), rows = plans_.size() / length;
    ListSources(plans_.data(), rows, geometry_, decoded_, gathered_, gathered_bytes_, sources_);
    InParallel(ws, rows, 1, [&](size_t row) {
      CutOnCpu(&plans_[row * length], geometry_, &sources_[row * slots], element, out + bytes / rows * row);
    });
  }

 private:
  std::shared_ptr<BufferPool> buffers_;
  std::vector<Patch> sources_;
};

class CutGpu : public CutOperator<dali::GPUBackend> {
 public:
  explicit CutGpu(const dali::OpSpec &spec)
      : CutOperator(spec),
        kernel_(reinterpret_cast<CUfunction>(spec.GetArgument<int64_t>("kernel"))),
        driver_(Driver::Load()) {
    Require(kernel_, "On a GPU the operator needs its kernel; use dali_jigsaw.jigsaw.");
  }

  void RunImpl(dali::Workspace &ws) override {
    auto &output = ws.Output<dali::GPUBackend>(0);
    output.Resize(shape_, type_, dali::BatchContiguity::Contiguous);
    output.SetLayout(layout_);
    dali::DeviceGuard guard(output.device_id());  // the driver needs the context to be current
    // The scratchpad frees in stream order, after the kernel. So does the executor for the pinned
    // patches, which it hands over to the stream of their one consumer.
    auto make_scratchpad = [&](size_t device_bytes) {
      // Its first block has this size. Any other would be rounded up to a power of two.
      dali::kernels::DynamicScratchpad::scratch_sizes_t sizes{};
      sizes[static_cast<size_t>(dali::mm::memory_kind_id::device)] = device_bytes;
      return dali::kernels::DynamicScratchpad(ws.stream(), {}, {}, sizes);
    };
    LaunchCut(driver_, kernel_, ws.stream(), make_scratchpad, plans_, geometry_, decoded_, gathered_,
              gathered_bytes_, output.raw_mutable_tensor(0));
  }

 private:
  const CUfunction kernel_;
  const Driver driver_;
};

}  // namespace jigsaw
