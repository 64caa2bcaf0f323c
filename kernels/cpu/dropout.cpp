#include "kernels/cpu/dropout.h"

#include "kernels/cpu/families.h"
#include "kernels/cpu/simd/routines.h"
#include "kernels/cpu/team.h"

namespace pipefit::cpu {
namespace {

Kernel make_dropout(const KernelSpec& spec, int threads) {
  if (spec.attributes.has("uniform") && spec.attributes.flag("uniform")) return {};
  const double rate = spec.attributes.real("rate");
  const int64_t count = spec.outputs[0].count(), stream = spec.attributes.integer("stream");
  const int64_t examples = spec.attributes.integer("examples");
  const int64_t inner = examples == 0 ? count : spec.attributes.integer("inner");
  // The draws from element `at` to the end of its run of `inner`.
  const auto mask_from = [=](const RandomState& state, int64_t at) {
    if (examples == 0) return Mask(rate, stream_key(state, stream), at);
    const int64_t run = at / inner;
    return Mask(rate, example_key(state, stream, run % examples),
                run / examples * inner + at % inner);
  };
  return [=, team = Team(threads, count), &simd = routines()](const KernelArgs& args) {
    const RandomState state = random_state(args);
    team.split(count, kArrayGrain, [&](Range part) {
      for (int64_t at = part.begin, length = 0; at < part.end; at += length) {
        length = std::min(inner - at % inner, part.end - at);
        simd.dropout(args.output<float>(0) + at, args.input<float>(0) + at, length,
                     mask_from(state, at));
      }
    });
  };
}

}  // namespace

std::vector<TunedOp> dropout_ops() { return {{"dropout", make_dropout}}; }

}  // namespace pipefit::cpu
