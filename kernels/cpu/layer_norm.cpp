// Layer norm, and RMS norm, which is the same but not centred.

#include "kernels/cpu/families.h"
#include "kernels/cpu/reducer.h"
#include "kernels/cpu/simd/routines.h"
#include "kernels/cpu/team.h"

namespace pipefit::cpu {
namespace {

// The backward ops have the means, if any, and the rstds as their last inputs.
template <bool Centred>
RowStatistics saved_statistics(const KernelArgs& args, int64_t row) {
  const size_t last = args.inputs.size() - 1;
  return {Centred ? args.input<float>(last - 1)[row] : 0, args.input<float>(last)[row]};
}

Kernel make_forward(const KernelSpec& spec, int threads) {
  const int64_t count = spec.inputs[0].count(), width = spec.inputs[0].shape.back();
  const float epsilon = spec.attributes.real("epsilon");
  return [=, team = Team(threads, count), &simd = routines()](const KernelArgs& args) {
    team.for_each(count / width, [&](int64_t row) {
      const RowStatistics statistics =
          simd.layer_norm(args.output<float>(0) + row * width, args.input<float>(0) + row * width,
                          args.input<float>(1), args.input<float>(2), width, epsilon);
      args.output<float>(1)[row] = statistics.mean;
      args.output<float>(2)[row] = statistics.rstd;
    });
  };
}

Kernel make_rms_forward(const KernelSpec& spec, int threads) {
  const int64_t count = spec.inputs[0].count(), width = spec.inputs[0].shape.back();
  const float epsilon = spec.attributes.real("epsilon");
  return [=, team = Team(threads, count), &simd = routines()](const KernelArgs& args) {
    team.for_each(count / width, [&](int64_t row) {
      args.output<float>(1)[row] =
          simd.rms_norm(args.output<float>(0) + row * width, args.input<float>(0) + row * width,
                        args.input<float>(1), width, epsilon);
    });
  };
}

template <bool Centred>
Kernel make_backward(const KernelSpec& spec, int threads) {
  const auto backward = Centred ? routines().layer_norm_backward : routines().rms_norm_backward;
  const int64_t count = spec.inputs[0].count(), width = spec.inputs[0].shape.back();
  return [=, team = Team(threads, count)](const KernelArgs& args) {
    team.for_each(count / width, [&](int64_t row) {
      const int64_t at = row * width;
      backward(args.output<float>(0) + at, args.input<float>(0) + at, args.input<float>(1) + at,
               args.input<float>(2), width, saved_statistics<Centred>(args, row));
    });
  };
}

template <bool Centred>
Kernel make_weight_backward(const KernelSpec& spec, int threads) {
  const int64_t width = spec.inputs[0].shape.back();
  const auto reduce = [width, &simd = routines()](const KernelArgs& args,
                                                  const Reduction::Block& block, float* sums) {
    std::fill_n(sums, block.columns.size(), 0);
    for (int64_t row = block.rows.begin; row < block.rows.end; ++row) {
      const int64_t at = row * width + block.columns.begin;
      simd.add_weight_gradient(sums, args.input<float>(0) + at, args.input<float>(1) + at,
                               block.columns.size(), saved_statistics<Centred>(args, row));
    }
  };
  return make_reducer(
      {.rows = spec.inputs[0].count() / width, .columns = width, .reduce_block = reduce}, spec,
      threads);
}

}  // namespace

std::vector<TunedOp> layer_norm_ops() {
  return {{"layer_norm", make_forward},
          {"layer_norm_backward", make_backward<true>},
          {"layer_norm_weight_backward", make_weight_backward<true>},
          {"rms_norm", make_rms_forward},
          {"rms_norm_backward", make_backward<false>},
          {"rms_norm_weight_backward", make_weight_backward<false>}};
}

}  // namespace pipefit::cpu
