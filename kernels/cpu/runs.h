#pragma once

// Element-wise kernels on inputs of any strides, from loops over dense arrays.

#include <algorithm>

#include "kernels/cpu/walk.h"
#include "kernels/kernel.h"

namespace pipefit::cpu {

using Bool = uint8_t;  // Loops on it vectorise, unlike those on bool.

// Calls `make` with a zero of the type that stores `dtype`, which is not float64.
template <class Make>
Kernel for_type(DType dtype, Make make) {
  if (dtype == DType::kFloat32) return make(float{});
  return dtype == DType::kInt64 ? make(int64_t{}) : make(Bool{});
}

// A run of an input as a dense array: where it lies if it is one, else copied to the stack.
template <class T>
class DenseRun {
 public:
  DenseRun(const T* x, int64_t step, int64_t count) : data_(step == 1 ? x : copy_.data()) {
    if (step == 0) {
      std::fill_n(copy_.data(), count, *x);
    } else if (step != 1) {
      for (int64_t i = 0; i < count; ++i) copy_[i] = x[i * step];
    }
  }
  DenseRun(const DenseRun&) = delete;

  const T* data() const { return data_; }

 private:
  std::array<T, Walk::kLongestRun> copy_;
  const T* data_;
};

// Through the output, and then the inputs.
inline Walk walk_of(const KernelSpec& spec, int threads) {
  std::vector<Extents> strides = {dense_strides(spec.outputs[0].shape)};
  for (const TensorSpec& input : spec.inputs) strides.push_back(input.strides);
  return {spec.outputs[0].shape, strides, threads};
}

// The kernel that calls function(y, inputs..., count) on dense runs.
template <class Out, class... In, class Function>
Kernel map_runs(const KernelSpec& spec, int threads, Function function) {
  return [function, walk = walk_of(spec, threads)](const KernelArgs& args) {
    walk.for_each_run([&](const Walk::Offsets& at, int64_t count) {
      [&]<size_t... I>(std::index_sequence<I...>) {
        function(args.output<Out>(0) + at[0],
                 DenseRun<In>(args.input<In>(I) + at[I + 1], walk.step(I + 1), count).data()...,
                 count);
      }(std::index_sequence_for<In...>());
    });
  };
}

// The same for a function of single elements that captures nothing, which the compiler vectorises.
// Functions of the same types share all but the inner loop.
template <class Out, class... In, class Function>
Kernel map_elements(const KernelSpec& spec, int threads, Function /*function*/) {
  void (*const loop)(Out*, const In*..., int64_t) = [](Out* y, const In*... x, int64_t count) {
    for (int64_t i = 0; i < count; ++i) y[i] = Function()(x[i]...);
  };
  return map_runs<Out, In...>(spec, threads, loop);
}

}  // namespace pipefit::cpu
