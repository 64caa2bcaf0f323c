// Highway includes this file, and so the *-inl.h files, once for each target.

#include "kernels/cpu/simd/routines.h"

#include "kernels/cpu/simd/targets.h"

#define HWY_DISABLED_TARGETS (~PIPEFIT_SIMD_TARGETS)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/routines.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/attention-inl.h"
#include "kernels/cpu/simd/elementwise-inl.h"
#include "kernels/cpu/simd/image-inl.h"
#include "kernels/cpu/simd/rows-inl.h"
#include "kernels/cpu/simd/update-inl.h"

namespace pipefit::cpu::HWY_NAMESPACE {

const Routines* target_routines() {
  static const Routines kRoutines = {
      .target = hwy::TargetName(HWY_TARGET),
      .maps = kMaps,
      .scale = scale,
      .whole_power = whole_power,
      .leak = leak,
      .clamp = clamp,
      .clamp_backward = clamp_backward,
      .dropout = dropout,
      .bfloat16 = {convert_each<from_bfloat16>, convert_each<to_bfloat16>},
      .float16 = {convert_each<from_float16>, convert_each<to_float16>},
      .sum = kFold<Adding>,
      .max = kFold<LargestOrNan>,
      .sum_squares = kFold<Adding, square>,
      .layer_norm = layer_norm,
      .layer_norm_backward = norm_backward<true>,
      .rms_norm = rms_norm,
      .rms_norm_backward = norm_backward<false>,
      .add_weight_gradient = add_weight_gradient,
      .softmax = softmax,
      .log_softmax = log_softmax,
      .softmax_backward = softmax_backward,
      .log_softmax_backward = log_softmax_backward,
      .sum_exp = sum_exp,
      .scaled_exp = scaled_exp,
      .sgd = sgd,
      .adam = adam,
      .adafactor_squares = adafactor_squares,
      .adafactor = adafactor,
      .attention = attention,
      .attention_backward = attention_backward,
      .gather_run = gather_run,
      .scatter_run = scatter_run,
      .add_from_run = add_from_run,
      .add_to_run = add_to_run,
      .challenge_winners = challenge_winners,
      .filter = filter,
      .correlate = correlate,
      .batch_norm = batch_norm,
      .batch_norm_sums = batch_norm_sums,
      .batch_norm_backward = batch_norm_backward};
  return &kRoutines;
}

}  // namespace pipefit::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace pipefit::cpu {

HWY_EXPORT(target_routines);

const Routines& routines() { return *HWY_DYNAMIC_DISPATCH(target_routines)(); }

}  // namespace pipefit::cpu
#endif
