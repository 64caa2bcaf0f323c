// Ops on any type that move, set, convert or compare elements.

#include <cstring>
#include <functional>
#include <numeric>

#include "ir/element.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/runs.h"
#include "kernels/cpu/simd/routines.h"

namespace pipefit::cpu {
namespace {

template <class To, class From>
To converted(From x) {
  if constexpr (std::is_same_v<To, Bool>)
    return x != 0;
  else
    return convert<To>(x);
}

Kernel make_copy(const KernelSpec& spec, int threads) {
  if (spec.accumulate) {
    if (spec.outputs[0].dtype != DType::kFloat32) return {};
    return map_runs<float, float>(
        spec, threads, [add = routines().map("add")](float* y, const float* x, int64_t count) {
          add(y, y, x, count);
        });
  }
  return for_type(spec.outputs[0].dtype, [&]<class T>(T) {
    return map_runs<T, T>(spec, threads, [](T* y, const T* x, int64_t count) {
      std::memmove(y, x, count * sizeof(T));
    });
  });
}

Kernel make_cast(const KernelSpec& spec, int threads) {
  return for_type(spec.outputs[0].dtype, [&]<class To>(To) {
    return for_type(spec.inputs[0].dtype, [&]<class From>(From) {
      if constexpr (std::is_same_v<To, From>)
        return make_copy(spec, threads);
      else
        return map_elements<To, From>(spec, threads, [](From x) { return converted<To>(x); });
    });
  });
}

template <class Comparison>
Kernel make_comparison(const KernelSpec& spec, int threads) {
  return for_type(spec.inputs[0].dtype, [&]<class T>(T) {
    return map_elements<Bool, T, T>(spec, threads, Comparison());
  });
}

Kernel make_where(const KernelSpec& spec, int threads) {
  return for_type(spec.outputs[0].dtype, [&]<class T>(T) {
    return map_elements<T, Bool, T, T>(
        spec, threads, [](Bool condition, T a, T b) { return condition != 0 ? a : b; });
  });
}

Kernel make_fill(const KernelSpec& spec, int threads) {
  const int64_t count = spec.outputs[0].count();
  return for_type(spec.outputs[0].dtype, [&]<class T>(T) -> Kernel {
    const T value = converted<T>(spec.attributes.real("value"));
    return [count, value, team = Team(threads, count)](const KernelArgs& args) {
      team.split(count, kArrayGrain, [&](Range part) {
        std::fill_n(args.output<T>(0) + part.begin, part.size(), value);
      });
    };
  });
}

Kernel make_iota(const KernelSpec& spec, int /*threads*/) {
  return [count = spec.outputs[0].count()](const KernelArgs& args) {
    std::iota(args.output<int64_t>(0), args.output<int64_t>(0) + count, int64_t{0});
  };
}

template <class T>
Kernel concat_of(const KernelSpec& spec, int threads) {
  const auto axis = static_cast<size_t>(spec.attributes.integer("axis"));
  const Extents strides = dense_strides(spec.outputs[0].shape);
  std::vector<std::pair<Walk, int64_t>> pieces;  // With where each starts in the output.
  int64_t next = 0;
  for (const TensorSpec& piece : spec.inputs) {
    pieces.emplace_back(Walk(piece.shape, {strides, piece.strides}, threads), next);
    next += piece.shape[axis] * strides[axis];
  }
  return [pieces](const KernelArgs& args) {
    for (size_t index = 0; index < pieces.size(); ++index) {
      const Walk& walk = pieces[index].first;
      walk.for_each_run([&](const Walk::Offsets& at, int64_t count) {
        T* y = args.output<T>(0) + pieces[index].second + at[0];
        const T* x = args.input<T>(index) + at[1];
        if (walk.step(0) == 1 && walk.step(1) == 1) {
          std::copy_n(x, count, y);
        } else {
          for (int64_t i = 0; i < count; ++i) y[i * walk.step(0)] = x[i * walk.step(1)];
        }
      });
    }
  };
}

Kernel make_concat(const KernelSpec& spec, int threads) {
  return for_type(spec.outputs[0].dtype, [&]<class T>(T) { return concat_of<T>(spec, threads); });
}

}  // namespace

std::vector<TunedOp> movement_ops() {
  return {{"copy", make_copy},
          {"cast", make_cast},
          {"less", make_comparison<std::less<>>},
          {"equal", make_comparison<std::equal_to<>>},
          {"where", make_where},
          {"fill", make_fill},
          {"iota", make_iota},
          {"concat", make_concat}};
}

}  // namespace pipefit::cpu
