#include "ir/ops/softmax.h"

#include "kernels/cpu/families.h"
#include "kernels/cpu/simd/routines.h"
#include "kernels/cpu/team.h"

namespace pipefit::cpu {
namespace {

// The kernel that calls function(output, first input, last input, width) on each row.
template <class Function>
Kernel map_rows(const KernelSpec& spec, int threads, Function function) {
  const int64_t count = spec.inputs[0].count(), width = spec.inputs[0].shape.back();
  return [=, team = Team(threads, count)](const KernelArgs& args) {
    team.for_each(count / width, [&](int64_t row) {
      const int64_t at = row * width;
      function(args.output<float>(0) + at, args.input<float>(0) + at,
               args.input<float>(args.inputs.size() - 1) + at, width);
    });
  };
}

Kernel make_softmax(const KernelSpec& spec, int threads) {
  const bool safe = is_safe_softmax(spec.attributes);
  return map_rows(spec, threads,
                  [safe, &simd = routines()](float* y, const float* x, const float*,
                                             int64_t width) { simd.softmax(y, x, width, safe); });
}

Kernel make_log_softmax(const KernelSpec& spec, int threads) {
  return map_rows(spec, threads,
                  [&simd = routines()](float* y, const float* x, const float*, int64_t width) {
                    simd.log_softmax(y, x, width);
                  });
}

template <Map Routines::* Routine>
Kernel make_backward(const KernelSpec& spec, int threads) {
  return map_rows(spec, threads, routines().*Routine);
}

}  // namespace

std::vector<TunedOp> softmax_ops() {
  return {{"softmax", make_softmax},
          {"softmax_backward", make_backward<&Routines::softmax_backward>},
          {"log_softmax", make_log_softmax},
          {"log_softmax_backward", make_backward<&Routines::log_softmax_backward>}};
}

}  // namespace pipefit::cpu
