#pragma once

// The kernel behind element-wise ops, fill, iota and concat. The function is chosen at run
// time, which costs nothing next to the memory traffic, since all threads choose alike.

#include "kernels/cuda/device/common.h"

namespace pipefit::cuda {

enum class MapFunction {
  // Of any type.
  kCopy,
  kAdd,
  kSub,
  kMul,
  kLess,
  kEqual,
  kWhere,
  kAbs,
  kMinimum,
  kMaximum,
  // Of int64.
  kIota,
  kFloorDiv,
  // Of floats.
  kFill,
  kScale,
  kDiv,
  kExp,
  kLog,
  kSqrt,
  kTanh,
  kErf,
  kRelu,
  kReluBackward,
  kGelu,
  kGeluBackward,
  kAtan,
  kRsqrt,
  kLog1p,
  kExpm1,
  kFloor,
  kRound,
  kSign,
  kWholePower,
  kSigmoid,
  kSigmoidBackward,
  kTanhBackward,
  kSilu,
  kSiluBackward,
  kGeluTanh,
  kGeluTanhBackward,
  kSoftplus,
  kSoftplusBackward,
  kLeakyRelu,
  kLeakyReluBackward,
  kClamp,
  kClampBackward,
  // Of floats, and costly, from here on.
  kSin,
  kCos,
  kPower,
  kPow,
};

struct MapStep {
  MapFunction function;
  double factor, shift;  // Of kScale. The factor is also a slope, and the shift kFill's value.
  double exponent;
  double low, high;
  bool closed;
};

// A thread takes one pack of neighbours along the column axis.
struct Map {
  static constexpr int kMostInputs = 3;
  static constexpr int kOutput = kMostInputs;  // Its place among the operands.
  static constexpr int kOperands = kMostInputs + 1;
  static constexpr int kMostAxes = 12;

  struct Axis {
    Divisor size;  // That of the column axis counts packs.
    int64_t strides[kOperands];
  };

  MapStep step;
  int arity;
  const void* inputs[kMostInputs];
  void* output;
  Storage storage[kOperands];  // An input is bool or of the kernel's type.

  int64_t packs, columns;
  int64_t steps[kOperands];  // Between the elements of a pack.
  int rank, column_axis;
  Axis axes[kMostAxes];  // Neighbouring threads differ along the first.
};

// The op "fused". The map's own step is not used, and its operands may be halves.
struct MapChain {
  static constexpr int kMostLinks = 8;

  struct Link {
    MapStep step;
    int a, b;  // Numbers of inputs, or less than 0 for the last result.
    Storage rounding;
  };

  Map map;
  int count;
  Link links[kMostLinks];
};

// Named by the type that they compute in. Packs are of kPackSize for float32, and else of one.
// Flat grids.
__global__ void map_float32(Map map);
__global__ void map_float64(Map map);
__global__ void map_int64(Map map);
__global__ void chain_float32(MapChain chain);
__global__ void chain_float64(MapChain chain);

// The same for the costly functions, whose registers would slow all others. Packs are of one.
__global__ void map_costly_float32(Map map);
__global__ void map_costly_float64(Map map);

}  // namespace pipefit::cuda
