#pragma once

#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "ir/builder.h"
#include "ir/graph.h"

namespace pipefit {

using Types = std::vector<TensorType>;

// What a shape rule sees.
struct Signature {
  Types inputs;
  const Attributes& attributes;
};

// What a decomposition sees.
struct Call {
  Builder& builder;
  Tensors inputs;
  const Attributes& attributes;

  Tensor optional_input(size_t index) const {
    return index < inputs.size() ? inputs[index] : Tensor();
  }
};

// What a gradient rule sees. Only a view's rule gets a gradient for more than its first output,
// and some of those may be "none".
struct Backward : Call {
  Tensors outputs;
  Tensors gradients;
};

// The cost of one call.
struct Work {
  // Devices reach a different share of their peak on each.
  enum class Kind { kMatmul, kAttention, kConvolution };

  double flops = 0;  // Of matrix products; other arithmetic hides behind the memory traffic.
  Kind kind = Kind::kMatmul;
  std::optional<double> elements;  // Read and written, if not simply all of every operand.
};

bool any_layout(const Value& input, const Attributes& attributes);
bool dense_layout(const Value& input, const Attributes& attributes);

// An axis of one of an op's inputs.
struct InputAxis {
  size_t input = 0;
  int axis = 0;
};

// Rules for Op::works_along.
inline bool along_no_axis(const Signature&, InputAxis) { return false; }
inline bool along_all_but_first_axis(const Signature&, InputAxis at) { return at.axis > 0; }
inline bool along_every_axis(const Signature&, InputAxis) { return true; }

// Everything about an op but its kernels. Outputs are dense unless the op is a view.
struct Op {
  struct Arity {
    size_t least = 0;
    size_t most = least;
  };
  static constexpr size_t kMany = std::numeric_limits<size_t>::max();

  // The output may be given the very bytes of the input, when that is dense and as large.
  struct Overwrite {
    size_t output = 0;
    size_t input = 0;
  };

  struct Settings {
    std::vector<std::string_view> reals, sizes, integers;
  };

  std::string_view name;
  Arity arity;

  // The attributes that the kernels read and `infer` does not. A graph's file must give them.
  Settings settings;

  // The types of the outputs. Throws InputError for inputs or attributes that make no sense.
  std::function<Types(const Signature&)> infer;

  // Whether the kernels can read an input with this layout.
  bool (*accepts)(const Value& input, const Attributes&) = dense_layout;

  // Whether what a kernel computes for one place on that axis depends on other places on it, or on
  // the place's number. Along any other axis, a call can be cut into calls on consecutive pieces.
  // That decides whether a model keeps the examples of a batch apart. Not asked of views.
  bool (*works_along)(const Signature&, InputAxis) = along_every_axis;

  // Set for a view, which has no kernel: where output number `index` lies in the input's storage.
  std::function<Layout(const Value& input, const Attributes&, size_t index)> view;

  // A gradient, or "none", for each of the first inputs. It emits ordinary ops, so it can be
  // differentiated again, and need not avoid unwanted results, which are never run.
  std::function<Tensors(const Backward&)> gradient;

  // Set for a fused op: the same outputs from simpler ops. It is the kernels' test oracle, and is
  // differentiated wherever `gradient` does not apply.
  std::function<Tensors(const Call&)> decompose;

  std::function<Work(std::span<const Extents> inputs, const Attributes&)> work;

  std::vector<Overwrite> overwrites;

  // Whether the kernels can add their one result to what the output holds.
  bool accumulates = false;

  // For mixed precision (ir/training/precision.h). A product has that many factors, which are its
  // first inputs. Another op may follow its inputs: if those are halves, so is its result.
  size_t factors = 0;
  bool follows = false;
};

// An attribute of a product: a half type that its kernel may round the factors to. Sums stay
// float32.
inline constexpr const char* kFactorType = "factors";

const std::vector<Op>& all_ops();
const Op& find_op(std::string_view name);  // Throws InputError.

// For shape rules: throws InputError with `requirement` as its text.
void require(bool condition, std::string_view requirement);

}  // namespace pipefit
