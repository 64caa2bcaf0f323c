#include <algorithm>

#include "api/internal.h"
#include "ir/ops/activation.h"
#include "ir/ops/attention.h"
#include "ir/ops/creation.h"
#include "ir/ops/dropout.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/embedding.h"
#include "ir/ops/pooling.h"
#include "ir/ops/reduction.h"
#include "ir/ops/view.h"
#include "models/layers.h"

namespace pipefit::v1 {

struct Tensor::Impl {
  std::weak_ptr<Internal::Pass> pass;
  pipefit::Tensor value;
};

Size Internal::named(std::string dimension) {
  Size size(0);
  size.dimension_ = std::move(dimension);
  return size;
}

std::shared_ptr<Internal::Pass> Internal::pass_of(const Tensor& x) {
  std::shared_ptr<Pass> pass = x.impl_ ? x.impl_->pass.lock() : nullptr;
  if (!pass) reject("a tensor is empty, or is left from an earlier call of a Graph's function.");
  return pass;
}

pipefit::Tensor Internal::unwrap(const Pass& pass, const Tensor& x) {
  if (pass_of(x).get() != &pass) reject("a tensor belongs to another Graph.");
  return x.impl_->value;
}

Tensor Internal::wrap(const std::shared_ptr<Pass>& pass, pipefit::Tensor value) {
  Tensor x;
  x.impl_ = std::make_shared<const Tensor::Impl>(Tensor::Impl{pass, value});
  return x;
}

namespace {

using Pass = Internal::Pass;
using Inner = pipefit::Tensor;

constexpr int64_t kLongestAxis = int64_t{1} << 30;

int64_t checked(const char* what, int64_t number) {
  if (number < 1 || number > kLongestAxis)
    reject("{} must be from 1 to {}, not {}.", what, kLongestAxis, number);
  return number;
}

void require_axes(Inner x, int least, int most, const char* expected) {
  if (x.rank() < least || x.rank() > most || !is_float(x.dtype()))
    reject("it takes floats {}, not {}.", expected, x.value().type.text());
}

int64_t fixed_size(Inner x, int axis) {
  if (!x.size(axis).is_constant())
    reject("axis {} of {} must have a fixed size.", x.axis(axis), x.value().type.text());
  return x.size(axis).constant();
}

Shape shape_of(const std::vector<Size>& sizes) {
  Shape shape;
  std::ranges::transform(sizes, std::back_inserter(shape), Internal::dim_of);
  return shape;
}

pipefit::Window window_of(Window given, int64_t usual_stride) {
  const int64_t size = checked("the window's size", given.size);
  const int64_t stride = checked("the stride", given.stride == 0 ? usual_stride : given.stride);
  return {{size, size}, {stride, stride}, {given.padding, given.padding}};
}

// `kind` tells an input from a layer of the same name.
void declare(Pass& pass, std::string_view kind, const std::string& name, int64_t size = 0) {
  if (name.empty()) throw Error(fmt::format("each {} needs a name.", kind));
  const std::string full = fmt::format("{} '{}'", kind, name);
  if (!pass.names.insert(full).second) throw Error(fmt::format("the {} is there twice.", full));
  pass.calls.push_back(size == 0 ? full : fmt::format("{} of {}", full, size));
}

// Throws InputError unless it is what Layers::ids() gave.
int64_t classes_of(const Pass& pass, Inner ids) {
  const auto input = std::ranges::find(pass.model.inputs, ids.id(), &Input::value);
  if (input == pass.model.inputs.end() || input->classes == 0)
    reject("{} is not what ids() gave.", ids.value().type.text());
  return input->classes;
}

// Applies `compute` to what the tensors stand for.
template <class Compute, class... Others>
Tensor apply_to(const std::string& name, const Compute& compute, const Tensor& x,
                const Others&... others) {
  return guarded(
      [&] {
        const std::shared_ptr<Pass> pass = Internal::pass_of(x);
        pass->calls.push_back(name);
        return Internal::wrap(
            pass, compute(Internal::unwrap(*pass, x), Internal::unwrap(*pass, others)...));
      },
      name);
}

template <class Compute>
Tensor apply_in_scope(const std::shared_ptr<Pass>& pass, const std::string& name, const Tensor& x,
                      const Compute& compute) {
  pass->scope.reset();
  pass->scope.emplace(pass->builder, Builder::Place{name});
  return guarded([&] { return Internal::wrap(pass, compute(Internal::unwrap(*pass, x))); }, name);
}

template <class Compute>
Tensor apply_layer(const std::shared_ptr<Pass>& pass, const std::string& name, const Tensor& x,
                   const Compute& compute) {
  declare(*pass, "layer", name);
  return apply_in_scope(pass, name, x, compute);
}

}  // namespace

Dim Internal::dim_of(const Size& size) {
  return size.dimension_.empty() ? checked("a size", size.length_) : Dim::symbol(size.dimension_);
}

Size Layers::dimension(const std::string& name, int64_t largest) {
  declare(*impl_, "dimension", name, largest);
  guarded([&] { impl_->builder.dimension({name, checked("its size", largest), largest}); }, name);
  return Internal::named(name);
}

Tensor Layers::input(const std::string& name, const std::vector<Size>& example) {
  declare(*impl_, "input", name);
  const auto add = [&] { return impl_->builder.input(name, DType::kFloat32, shape_of(example)); };
  return Internal::wrap(impl_, guarded(add, name));
}

Tensor Layers::ids(const std::string& name, const std::vector<Size>& example, int64_t classes) {
  declare(*impl_, "input", name, classes);
  const auto add = [&] {
    return impl_->builder.input(name, DType::kInt64, shape_of(example),
                                checked("classes", classes));
  };
  return Internal::wrap(impl_, guarded(add, name));
}

Tensor Layers::linear(const std::string& name, const Tensor& x, int64_t features) {
  return apply_layer(impl_, name, x, [&](Inner in) {
    require_axes(in, 2, in.rank(), "[batch, ..., features]");
    fixed_size(in, -1);
    return linear_layer(impl_->builder, name, in, checked("features", features));
  });
}

Tensor Layers::conv2d(const std::string& name, const Tensor& x, int64_t channels, Window window) {
  return apply_layer(impl_, name, x, [&](Inner in) {
    require_axes(in, 4, 4, "[batch, channels, height, width]");
    fixed_size(in, 1);
    return conv_layer(impl_->builder, name, in, checked("channels", channels),
                      window_of(window, 1));
  });
}

Tensor Layers::layer_norm(const std::string& name, const Tensor& x) {
  return apply_layer(impl_, name, x, [&](Inner in) {
    fixed_size(in, -1);
    return layer_norm_layer(impl_->builder, name, in);
  });
}

Tensor Layers::batch_norm(const std::string& name, const Tensor& x) {
  return apply_layer(impl_, name, x, [&](Inner in) {
    require_axes(in, 2, in.rank(), "[batch, channels, ...]");
    fixed_size(in, 1);
    return batch_norm_layer(impl_->builder, name, in);
  });
}

Tensor Layers::embedding(const std::string& name, const Tensor& ids, int64_t width) {
  return apply_layer(impl_, name, ids, [&](Inner in) {
    const Shape table = {classes_of(*impl_, in), checked("the width", width)};
    return pipefit::embedding(
        impl_->builder.weight(name + ".weight", table, Initializer::normal(1)), in);
  });
}

Tensor Layers::add_positions(const std::string& name, const Tensor& x) {
  return apply_layer(impl_, name, x, [&](Inner in) {
    require_axes(in, 3, 3, "[batch, length, width]");
    Bindings largest;
    for (const Dimension& each : impl_->model.dimensions) largest[each.name] = each.largest;
    const Shape shape = {in.size(1).evaluate(largest), fixed_size(in, 2)};
    const Inner table = impl_->builder.weight(name + ".weight", shape, Initializer::normal(1));
    return in + slice(table, 0, 0, in.size(1));
  });
}

void Layers::cross_entropy(const Tensor& logits, const Tensor& targets) {
  impl_->calls.emplace_back("cross_entropy");
  apply_in_scope(impl_, "loss", logits, [&](Inner in) {
    require_axes(in, 2, in.rank(), "[batch, ..., classes]");
    const Inner wanted = Internal::unwrap(*impl_, targets);
    const TensorType expected{DType::kInt64, {in.shape().begin(), in.shape().end() - 1}};
    if (wanted.value().type != expected)
      reject("the targets must be {}, not {}.", expected.text(), wanted.value().type.text());
    if (const int64_t classes = classes_of(*impl_, wanted); classes > fixed_size(in, -1))
      reject("the targets have {} classes, but there are {} logits.", classes, fixed_size(in, -1));
    add_cross_entropy_loss(impl_->builder, in, wanted);
    return in;
  });
}

void Layers::squared_error(const Tensor& x, const Tensor& targets) {
  impl_->calls.emplace_back("squared_error");
  apply_in_scope(impl_, "loss", x, [&](Inner in) {
    const Inner wanted = Internal::unwrap(*impl_, targets);
    if (wanted.value().type != in.value().type)
      reject("the targets must be {}, not {}.", in.value().type.text(), wanted.value().type.text());
    const Inner error = in - wanted;
    impl_->builder.add_mean_loss(error * error, constant_like(error, 1));
    return in;
  });
}

Tensor operator+(const Tensor& a, const Tensor& b) { return apply_to("+", std::plus(), a, b); }
Tensor operator-(const Tensor& a, const Tensor& b) { return apply_to("-", std::minus(), a, b); }
Tensor operator*(const Tensor& a, const Tensor& b) {
  return apply_to("*", std::multiplies(), a, b);
}
Tensor operator*(const Tensor& x, double factor) {
  return apply_to("*", [&](Inner in) { return scale(in, factor); }, x);
}

Tensor relu(const Tensor& x) { return apply_to("relu", pipefit::relu, x); }
Tensor gelu(const Tensor& x) { return apply_to("gelu", pipefit::gelu, x); }
Tensor tanh(const Tensor& x) { return apply_to("tanh", pipefit::tanh, x); }
Tensor sigmoid(const Tensor& x) { return apply_to("sigmoid", pipefit::sigmoid, x); }

Tensor dropout(const Tensor& x, double rate) {
  const auto compute = [&](Inner in) {
    return pipefit::dropout(in, Internal::pass_of(x)->builder.training() ? rate : 0);
  };
  return apply_to("dropout", compute, x);
}

Tensor max_pool(const Tensor& x, Window window) {
  return apply_to(
      "max_pool", [&](Inner in) { return pipefit::max_pool(in, window_of(window, window.size)); },
      x);
}

Tensor flatten(const Tensor& x) {
  const auto compute = [](Inner in) {
    return reshape(in, {in.size(0), element_count(std::span(in.shape()).subspan(1))});
  };
  return apply_to("flatten", compute, x);
}

Tensor mean(const Tensor& x, int axis) {
  const auto compute = [&](Inner in) {
    const int along = in.axis(axis);
    if (along == 0) reject("axis 0 is the batch.");
    return sum(in, along, along + 1) / size_scalar(in.builder(), in.dtype(), in.size(along));
  };
  return apply_to("mean", compute, x);
}

Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values, int64_t heads,
                 Mask mask) {
  const auto by_head = [&](Inner in) {
    require_axes(in, 3, 3, "[batch, length, width]");
    const int64_t width = fixed_size(in, 2);
    if (width % checked("heads", heads) != 0)
      reject("the width {} is no multiple of {} heads.", width, heads);
    return reshape(in, {in.size(0), in.size(1), heads, width / heads});
  };
  const auto compute = [&](Inner q, Inner k, Inner v) {
    const Tensors parts = {by_head(q), by_head(k), by_head(v)};
    return reshape(
        pipefit::attention(parts[0], parts[1], parts[2], {.causal = mask == Mask::kCausal}),
        q.shape());
  };
  return apply_to("attention", compute, queries, keys, values);
}

}  // namespace pipefit::v1
