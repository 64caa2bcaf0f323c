// Arithmetic and reductions on int64, which masks and positions are made with. What may wrap around
// is computed in uint64_t.

#include <functional>
#include <numeric>

#include "kernels/cpu/families.h"
#include "kernels/cpu/runs.h"
#include "kernels/cpu/strips.h"

namespace pipefit::cpu {
namespace {

struct Smaller {
  int64_t operator()(int64_t a, int64_t b) const { return std::min(a, b); }
};

struct Larger {
  int64_t operator()(int64_t a, int64_t b) const { return std::max(a, b); }
};

template <class Operator>
struct Wrapping {
  int64_t operator()(int64_t a, int64_t b) const {
    return static_cast<int64_t>(Operator()(static_cast<uint64_t>(a), static_cast<uint64_t>(b)));
  }
};
using Plus = Wrapping<std::plus<>>;
using Minus = Wrapping<std::minus<>>;
using Times = Wrapping<std::multiplies<>>;

struct FloorQuotient {
  int64_t operator()(int64_t a, int64_t b) const {
    if (b == 0 || b == -1) return Times()(a, b);
    return a / b - (a % b != 0 && (a ^ b) < 0 ? 1 : 0);
  }
};

template <class Function>
Kernel make_binary(const KernelSpec& spec, int threads) {
  return map_elements<int64_t, int64_t, int64_t>(spec, threads, Function());
}

Kernel make_abs(const KernelSpec& spec, int threads) {
  return map_elements<int64_t, int64_t>(spec, threads,
                                        [](int64_t x) { return x < 0 ? Minus()(0, x) : x; });
}

template <class Join>
Kernel make_reduction(const KernelSpec& spec, int threads) {
  if (spec.accumulate) return {};
  const Range axes = {spec.attributes.integer("begin"), spec.attributes.integer("end")};
  return [strips = Strips(spec.inputs[0].shape, axes, threads)](const KernelArgs& args) {
    strips.for_each([&](Strips::Strip strip) {
      const Rows x{args.input<int64_t>(0) + strip.start, strips.inner()};
      int64_t* y = args.output<int64_t>(0) + strip.line;
      if (strips.inner() == 1) {
        *y = std::accumulate(x[1], x[strips.size()], *x[0], Join());
        return;
      }
      std::copy_n(x[0], strip.width, y);
      for (int64_t j = 1; j < strips.size(); ++j)
        std::transform(y, y + strip.width, x[j], y, Join());
    });
  };
}

}  // namespace

std::vector<TunedOp> integer_ops() {
  return {{"add", make_binary<Plus>},
          {"sub", make_binary<Minus>},
          {"mul", make_binary<Times>},
          {"floor_div", make_binary<FloorQuotient>},
          {"minimum", make_binary<Smaller>},
          {"maximum", make_binary<Larger>},
          {"abs", make_abs},
          {"sum", make_reduction<Plus>},
          {"max", make_reduction<Larger>}};
}

}  // namespace pipefit::cpu
