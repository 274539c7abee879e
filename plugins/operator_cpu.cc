// fn.dali_jigsaw.cut_cpu: resizes, cuts and normalises, a sample to a thread.
#include "buffer_pool.h"
#include "cut_cpu.h"
#include "operator.h"

namespace jigsaw {

class CutCpu : public CutOperator<dali::CPUBackend> {
 public:
  explicit CutCpu(const dali::OpSpec &spec) : CutOperator(spec) {
    bytes_ = OutputShape(max_batch_size_).num_elements() * dali::TypeTable::GetTypeInfo(type_).size();
    buffers_ = std::make_shared<BufferPool>(bytes_);
  }

  // False: RunImpl supplies the output's memory.
  bool SetupImpl(std::vector<dali::OutputDesc> &, const dali::Workspace &) override { return false; }

  void RunImpl(dali::Workspace &ws) override {
    const int samples = ws.GetInputBatchSize(0);
    auto &output = ws.Output<dali::CPUBackend>(0);
    if (output.is_pinned())  // on its way to a GPU, so DALI's page-locked pool should hold it
      output.Resize(OutputShape(samples), type_, dali::BatchContiguity::Contiguous);
    else
      output.ShareData(buffers_->Take(), bytes_, false, OutputShape(samples), type_,
                       output.device_id(), output.order());
    output.SetLayout("FCHW");

    auto &threads = ws.GetThreadPool();
    cutters_.resize(threads.NumThreads());
    for (int sample = 0; sample < samples; sample++) {
      void *data = output.raw_mutable_tensor(sample);
      threads.AddWork([this, &ws, sample, data](int thread) {
        Typed(data, [&](auto *out) {
          cutters_[thread].Cut(PlanOf(ws, sample), geometry_, ImageOf(ws, sample), out);
        });
      });
    }
    threads.RunAll();
  }

 private:
  size_t bytes_;
  std::shared_ptr<BufferPool> buffers_;
  std::vector<CpuCutter> cutters_;
};

}  // namespace jigsaw

JIGSAW_SCHEMA(dali_jigsaw__CutCpu);
DALI_REGISTER_OPERATOR(dali_jigsaw__CutCpu, ::jigsaw::CutCpu, ::dali::CPU);
