// What the CPU and GPU operators share: arguments, input checks and the output's shape.
//
// They are two libraries with two operator names. DALI aborts when a name is registered twice, and
// a process may want the GPU operator after it has loaded the CPU one.
#pragma once

#include <climits>
#include <string>

#include "dali/pipeline/operator/checkpointing/stateless_operator.h"
#include "dali/pipeline/operator/operator.h"
#include "plan.h"

#define JIGSAW_SCHEMA(Name)                                                                      \
  DALI_SCHEMA(Name)                                                                              \
      .DocStr("Cuts jigsaw tiles from (images, pixels, plans). Use dali_jigsaw.jigsaw instead.") \
      .NumInput(3)                                                                               \
      .NumOutput(1)                                                                              \
      .InputDevice(2, ::dali::InputDevice::CPU)                                                  \
      .AddArg("slots", "Tiles in a puzzle.", DALI_INT32)                                         \
      .AddArg("tile", "The side of a tile.", DALI_INT32)                                         \
      .AddArg("normalize", "none, tile or imagenet.", DALI_STRING)                               \
      .AddArg("element", "float32, float16, or bfloat16 (carried as int16).", DALI_STRING)

namespace jigsaw {

template <typename Backend>
class CutOperator : public dali::StatelessOperator<Backend> {
 public:
  explicit CutOperator(const dali::OpSpec &spec) : dali::StatelessOperator<Backend>(spec) {
    auto normalize = spec.GetArgument<std::string>("normalize");
    auto element = spec.GetArgument<std::string>("element");
    Require(normalize == "none" || normalize == "tile" || normalize == "imagenet",
            "normalize must be none, tile or imagenet.");
    Require(element == "float32" || element == "float16" || element == "bfloat16",
            "element must be float32, float16 or bfloat16.");
    geometry_ = {spec.GetArgument<int>("slots"), spec.GetArgument<int>("tile"),
                 normalize == "tile"       ? Normalize::kTile
                 : normalize == "imagenet" ? Normalize::kImageNet
                                           : Normalize::kNone};
    Require(geometry_.slots > 0 && geometry_.slots <= 4096, "slots must lie between 1 and 4096.");
    Require(geometry_.tile > 0 && geometry_.tile <= kMaxTile, "tile must lie between 1 and 4096.");
    // DALI has no bfloat16.
    type_ = element == "float32"   ? DALI_FLOAT
            : element == "float16" ? DALI_FLOAT16
                                   : DALI_INT16;
  }

 protected:
  static void Require(bool holds, const char *message) {
    if (!holds) throw std::invalid_argument(message);
  }

  dali::TensorListShape<> OutputShape(int samples) const {
    return dali::uniform_list_shape(
        samples, dali::TensorShape<>{geometry_.slots, 3, geometry_.tile, geometry_.tile});
  }

  const int32_t *PlanOf(const dali::Workspace &ws, int sample) const {
    const auto &plans = ws.Input<dali::CPUBackend>(2);
    Require(plans.type() == DALI_INT32 &&
                plans.shape().tensor_size(sample) == PlanLength(geometry_.slots),
            "The plan has the wrong type or length for this number of slots.");
    return plans.template tensor<int32_t>(sample);
  }

  Image ImageOf(const dali::Workspace &ws, int sample) const {
    const auto &images = ws.Input<Backend>(PlanOf(ws, sample)[kFromPixels] ? 1 : 0);
    auto shape = images.tensor_shape(sample);
    Require(images.type() == DALI_UINT8 && shape.size() == 3 && shape[2] == 3 &&
                shape[0] <= INT_MAX / 4 && shape[1] <= INT_MAX / 4,
            "Images must be uint8 RGB in HWC layout, as fn.decoders.image gives them.");
    return {images.template tensor<uint8_t>(sample), static_cast<int>(shape[0]),
            static_cast<int>(shape[1])};
  }

  // Calls `use` with `data` as a pointer to the output's element type.
  template <typename Use>
  void Typed(void *data, Use use) const {
    if (type_ == DALI_FLOAT)
      use(static_cast<float *>(data));
    else if (type_ == DALI_FLOAT16)
      use(static_cast<Float16 *>(data));
    else
      use(static_cast<BFloat16 *>(data));
  }

  Geometry geometry_;
  daliDataType_t type_;
};

}  // namespace jigsaw
