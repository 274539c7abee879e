// Registers fn.dali_jigsaw.*. One library serves both devices, and a C++ compiler alone builds it.
#include "cut_operators.h"
#include "gather_operators.h"

DALI_SCHEMA(dali_jigsaw__GatherJpegs)
    .DocStr("Part of dali_jigsaw.JigsawLoader's graph.")
    .NumInput(1)
    .NumOutput(3)
    .UseDefaultMetadataPolicy(false);

DALI_SCHEMA(dali_jigsaw__GatherPatches)
    .DocStr("Part of dali_jigsaw.JigsawLoader's graph.")
    .NumInput(2)
    .NumOutput(1)
    .UseDefaultMetadataPolicy(false)
    .AddArg("slots", "Tiles in a puzzle.", DALI_INT32)
    .AddArg("tile", "The side of a tile.", DALI_INT32);

DALI_SCHEMA(dali_jigsaw__Cut)
    .DocStr("Resamples, cuts and normalises jigsaw tiles. Use dali_jigsaw.jigsaw instead.")
    .NumInput(2, 3)
    .NumOutput(1)
    .UseDefaultMetadataPolicy(false)
    .InputDevice(0, ::dali::InputDevice::CPU)
    .InputDevice(2, ::dali::InputDevice::CPU)
    .AddArg("slots", "Tiles in a puzzle.", DALI_INT32)
    .AddArg("tile", "The side of a tile.", DALI_INT32)
    .AddArg("by_tile", "Whether to normalise by each tile's own mean and deviation.", DALI_BOOL)
    .AddArg("affine", "Otherwise, each channel's mean and scale.", DALI_FLOAT_VEC)
    .AddArg("element", "float32, float16, uint8, or bfloat16 (carried as int16).", DALI_STRING)
    .AddOptionalArg("kernel", "On a GPU, the CUfunction for this element type.", int64_t{0});

DALI_REGISTER_OPERATOR(dali_jigsaw__GatherJpegs, ::jigsaw::GatherJpegs, ::dali::CPU);
DALI_REGISTER_OPERATOR(dali_jigsaw__GatherPatches, ::jigsaw::GatherPatches, ::dali::CPU);
DALI_REGISTER_OPERATOR(dali_jigsaw__Cut, ::jigsaw::CutCpu, ::dali::CPU);
DALI_REGISTER_OPERATOR(dali_jigsaw__Cut, ::jigsaw::CutGpu, ::dali::GPU);
