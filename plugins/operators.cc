// Registers fn.dali_jigsaw.*. One library serves both devices, and a C++ compiler alone builds it.
#include "cut_operators.h"
#include "gather_operators.h"
#include "resize_operator.h"

DALI_SCHEMA(dali_jigsaw__GatherJpegs)
    .DocStr("Part of dali_jigsaw.JigsawLoader's graph.")
    .NumInput(1)
    .NumOutput(3)
    .UseDefaultMetadataPolicy(false);

DALI_SCHEMA(dali_jigsaw__GatherImages)
    .DocStr("Part of dali_jigsaw.JigsawLoader's graph.")
    .NumInput(1)
    .NumOutput(1)
    .UseDefaultMetadataPolicy(false)
    .AddArg("copy", "Whether the images are copied, as they must be for a GPU.", DALI_BOOL);

DALI_SCHEMA(dali_jigsaw__Resize)
    .DocStr("Part of the graph that fills dali_jigsaw.JigsawLoader's cache.")
    .NumInput(2)
    .NumOutput(1)
    .UseDefaultMetadataPolicy(false);

DALI_SCHEMA(dali_jigsaw__Geometry)
    .DocStr("The arguments of the operators that read plans.")
    .MakeAbstract()
    .AddArg("slots", "Tiles in a puzzle.", DALI_INT32)
    .AddArg("crop", "The crop's height and width.", DALI_INT_VEC)
    .AddArg("window", "Those of what is cut from the crop for a tile.", DALI_INT_VEC)
    .AddArg("tile", "Those of a tile.", DALI_INT_VEC)
    .AddArg("mosaic", "The puzzle's grid to lay its tiles out as one picture, or (1, 1).", DALI_INT_VEC)
    .AddArg("bicubic", "1 for bicubic resampling, or 0 for bilinear.", DALI_INT32)
    .AddArg("puzzle_jitter", "1 if a plan has a colour matrix for the puzzle.", DALI_INT32)
    .AddArg("tile_jitter", "1 if a plan has a colour matrix for each tile.", DALI_INT32)
    .AddArg("effect_columns", "How much of a plan is its solarisation and blur.", DALI_INT32)
    .AddArg("by_tile", "1 to normalise by each tile's own mean and deviation.", DALI_INT32)
    .AddArg("affine", "Otherwise, each channel's mean and scale.", DALI_FLOAT_VEC);

DALI_SCHEMA(dali_jigsaw__GatherPatches)
    .DocStr("Part of dali_jigsaw.JigsawLoader's graph.")
    .NumInput(2)
    .NumOutput(1)
    .UseDefaultMetadataPolicy(false)
    .AddParent("dali_jigsaw__Geometry");

DALI_SCHEMA(dali_jigsaw__Cut)
    .DocStr("Resamples, cuts, augments and normalises jigsaw tiles. Use dali_jigsaw.jigsaw instead.")
    .NumInput(2, 3)
    .NumOutput(1)
    .UseDefaultMetadataPolicy(false)
    .InputDevice(0, ::dali::InputDevice::CPU)
    .InputDevice(2, ::dali::InputDevice::Any)
    .AddParent("dali_jigsaw__Geometry")
    .AddOptionalArg("patches", "Whether input 2 is patches on the CPU, or images beside input 1.", false)
    .AddArg("element", "float32, float16, uint8, or bfloat16 (carried as int16).", DALI_STRING)
    .AddOptionalArg("kernel", "On a GPU, the CUfunction for this element type.", int64_t{0});

DALI_REGISTER_OPERATOR(dali_jigsaw__GatherJpegs, ::jigsaw::GatherJpegs, ::dali::CPU);
DALI_REGISTER_OPERATOR(dali_jigsaw__GatherImages, ::jigsaw::GatherImages, ::dali::CPU);
DALI_REGISTER_OPERATOR(dali_jigsaw__Resize, ::jigsaw::ResizeCpu, ::dali::CPU);
DALI_REGISTER_OPERATOR(dali_jigsaw__GatherPatches, ::jigsaw::GatherPatches, ::dali::CPU);
DALI_REGISTER_OPERATOR(dali_jigsaw__Cut, ::jigsaw::CutCpu, ::dali::CPU);
DALI_REGISTER_OPERATOR(dali_jigsaw__Cut, ::jigsaw::CutGpu, ::dali::GPU);
