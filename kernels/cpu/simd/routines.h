#pragma once

// The inner loops of the CPU back end: one thread, plain pointers, no alignment. routines.cpp
// compiles them once for each instruction set. An output may be the very bytes of an input wherever
// the op allows it.

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>

#include "ir/tensor_type.h"
#include "kernels/cpu/range.h"
#include "kernels/cpu/simd/attention.h"
#include "kernels/cpu/simd/image.h"
#include "kernels/cpu/simd/mask.h"

namespace pipefit::cpu {

// An element-wise op. One with a single input does not read b.
using Map = void (*)(float* y, const float* a, const float* b, int64_t count);

struct NamedMap {
  std::string_view op;
  Map map;
};

// The conversions of one half type. The arrays do not overlap.
struct HalfRoutines {
  void (*widen)(float* y, const uint16_t* x, int64_t count);
  void (*narrow)(uint16_t* y, const float* x, int64_t count);
};

// A reduction, in its two directions. `down` writes one result for each column.
struct Fold {
  float (*along)(const float* x, int64_t count);
  void (*down)(float* results, Rows<const float> x, int64_t rows, int64_t columns);
};

struct RowStatistics {
  float mean, rstd;
};

// Of "clamp".
struct Bounds {
  float low, high;
  bool closed;
};

// exp(largest) * sum is the sum of exp(x).
struct ExpSum {
  float largest, sum;
};

// The operands and numbers of ir/ops/update.h. SGD has its velocity, if any, as the first state.
struct Update {
  struct Tensor {
    const float* before = nullptr;
    float* after = nullptr;
  };
  Tensor weight, first, second;
  const float* gradient;
  float clip, weight_decay;
  double learning_rate;
};

struct AdamSettings {
  double beta1, beta2, epsilon, decoupled_decay, first_correction, second_correction;
};

// Neighbouring elements of Adafactor's u: gradient * clip / sqrt(max(variances * factor, least)).
struct AdafactorRun {
  const float *gradient, *variances;
  int64_t count;
  float factor, least, clip;
};

struct Routines {
  const char* target;

  std::span<const NamedMap> maps;
  void (*scale)(float* y, const float* x, int64_t count, float factor, float shift);
  void (*whole_power)(float* y, const float* x, int64_t count, int exponent);
  void (*leak)(float* y, const float* x, const float* sign, int64_t count, float slope);
  void (*clamp)(float* y, const float* x, int64_t count, Bounds bounds);
  void (*clamp_backward)(float* dx, const float* dy, const float* v, int64_t count, Bounds bounds);
  void (*dropout)(float* y, const float* x, int64_t count, const Mask& mask);

  HalfRoutines bfloat16, float16;

  Fold sum, max, sum_squares;

  RowStatistics (*layer_norm)(float* y, const float* x, const float* weight, const float* bias,
                              int64_t width, float epsilon);
  void (*layer_norm_backward)(float* dx, const float* dy, const float* x, const float* weight,
                              int64_t width, RowStatistics row);
  float (*rms_norm)(float* y, const float* x, const float* weight, int64_t width, float epsilon);
  void (*rms_norm_backward)(float* dx, const float* dy, const float* x, const float* weight,
                            int64_t width, RowStatistics row);
  void (*add_weight_gradient)(float* sums, const float* dy, const float* x, int64_t width,
                              RowStatistics row);

  void (*softmax)(float* y, const float* x, int64_t width, bool safe);
  void (*log_softmax)(float* y, const float* x, int64_t width);
  Map softmax_backward, log_softmax_backward;  // Of one row.

  ExpSum (*sum_exp)(const float* x, int64_t count);
  void (*scaled_exp)(float* y, const float* x, int64_t count, float shift, float factor);

  void (*sgd)(const Update& update, float momentum, Range elements);
  void (*adam)(const Update& update, const AdamSettings& adam, Range elements);
  float (*adafactor_squares)(const AdafactorRun& u);
  void (*adafactor)(float* after, const float* before, const AdafactorRun& u, float kept,
                    float size);

  void (*attention)(const HeadForward& head, Range queries, const AttentionScratch& scratch);
  void (*attention_backward)(const HeadBackward& head, Range queries, Range keys,
                             const AttentionScratch& scratch);

  // Each moves one run, in all the planes of an image or rows of y. The gather may also write zeros
  // to the slack, and the challenge needs it to exist.
  void (*gather_run)(Rows<float> y, Rows<const float> image, int64_t planes, Run run);
  void (*scatter_run)(Rows<float> image, Rows<const float> y, int64_t planes, Run run);
  void (*add_from_run)(Rows<float> y, Rows<const float> image, int64_t planes, Run run);
  void (*add_to_run)(Rows<float> image, Rows<const float> y, int64_t planes, Run run);
  void (*challenge_winners)(Winners winners, Rows<const float> image, int64_t planes, Run run);

  // y[i] is the sum of weight * x[i + offset] over the taps, and the correlation adds the gradient
  // of those weights. Both round the count up to kRunSlack.
  void (*filter)(float* y, const float* x, int64_t count, const float* weights,
                 std::span<const Tap> taps);
  void (*correlate)(float* dweights, const float* dy, const float* x, int64_t count,
                    std::span<const Tap> taps);

  Moments (*batch_norm)(float* y, const float* x, Channel channel, float weight, float bias,
                        float epsilon);
  GradientSums (*batch_norm_sums)(const float* dy, const float* x, Channel channel,
                                  RowStatistics statistics);
  void (*batch_norm_backward)(float* dx, const float* dy, const float* x, Channel channel,
                              float weight, RowStatistics statistics, GradientSums sums);

  // Null for a type that is no half.
  const HalfRoutines* half(DType dtype) const {
    return !is_half(dtype) ? nullptr : dtype == DType::kBFloat16 ? &bfloat16 : &float16;
  }

  // For an op that `maps` has.
  Map map(std::string_view op) const { return std::ranges::find(maps, op, &NamedMap::op)->map; }
};

// For the best instruction set of this machine.
const Routines& routines();

}  // namespace pipefit::cpu
