// fn.dali_jigsaw.cut_gpu: cuts and normalises images that fn.resize has already resized.
#include "dali/core/cuda_error.h"
#include "dali/kernels/dynamic_scratchpad.h"
#include "launch.h"
#include "operator.h"

namespace jigsaw {

class CutGpu : public CutOperator<dali::GPUBackend> {
 public:
  using CutOperator::CutOperator;

  bool SetupImpl(std::vector<dali::OutputDesc> &outputs, const dali::Workspace &ws) override {
    outputs = {{OutputShape(ws.GetInputBatchSize(0)), type_}};
    return true;
  }

  void RunImpl(dali::Workspace &ws) override {
    const int samples = ws.GetInputBatchSize(0);
    auto &output = ws.Output<dali::GPUBackend>(0);
    output.SetLayout("FCHW");
    if (samples == 0) return;
    Require(output.IsContiguousInMemory(), "DALI gave the jigsaw operator a scattered output.");

    // The inputs need not be contiguous, so each sample gets its own pointer.
    images_.clear();
    plans_.clear();
    for (int sample = 0; sample < samples; sample++) {
      const int32_t *plan = PlanOf(ws, sample);
      images_.push_back(ImageOf(ws, sample));
      Require(!NeedsResize(plan), "The GPU operator does not resize; put fn.resize before it.");
      CheckPlan(plan, geometry_, images_.back());
      plans_.insert(plans_.end(), plan, plan + PlanLength(geometry_.slots));
    }

    // The scratchpad stages through pinned memory and frees in stream order, after the kernel.
    dali::kernels::DynamicScratchpad scratchpad(ws.stream());
    const auto uploaded = scratchpad.ToContiguousGPU(ws.stream(), images_, plans_);
    Typed(output.raw_mutable_tensor(0), [&](auto *out) {
      CUDA_CALL(LaunchCut(std::get<0>(uploaded), std::get<1>(uploaded), samples, geometry_,
                                out, ws.stream()));
    });
  }

 private:
  std::vector<Image> images_;
  std::vector<int32_t> plans_;
};

}  // namespace jigsaw

JIGSAW_SCHEMA(dali_jigsaw__CutGpu);
DALI_REGISTER_OPERATOR(dali_jigsaw__CutGpu, ::jigsaw::CutGpu, ::dali::GPU);
