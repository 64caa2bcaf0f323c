#include "kernels/cuda/device/attention.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <limits>

#include "ir/error.h"
#include "ir/ops/attention.h"
#include "kernels/cuda/cudnn_attention.h"
#include "kernels/cuda/families.h"

namespace pipefit::cuda {
namespace {

// The kernels count rows and columns in an int, and round them up to tiles.
constexpr int64_t kLongestAxis = int64_t{1} << 30;

AttentionInput strides_of(const TensorSpec& x) {
  return {nullptr, x.strides[0], x.strides[1], x.strides[2]};
}

AttentionBias bias_of(const TensorSpec& x) {
  return {nullptr, x.dtype == DType::kBool, x.strides[0], x.strides[1], x.strides[2], x.strides[3]};
}

bool has_whole_quads(const TensorSpec& x) {
  const auto whole = [&](size_t axis) { return x.shape[axis] == 1 || x.strides[axis] % 4 == 0; };
  return x.shape[3] % 4 == 0 && whole(0) && whole(1) && whole(2);
}

bool is_aligned(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % sizeof(float4) == 0;
}

// What the ops share.
class Attention {
 public:
  Attention(const Context& context, const KernelSpec& spec, AttentionInputs at)
      : context_(context),
        at_(at),
        biased_(spec.attributes.flag("biased")),
        rate_(spec.attributes.real("rate")) {
    const Extents& q = spec.inputs[at.q].shape;
    const int64_t keys = spec.inputs[at.q + 1].shape[1];
    const bool sums_columns = spec.op != "attention_bias_backward";
    const int64_t slices = sums_columns ? std::max<int64_t>(1, ceil_div(q[3], kAttentionSlice)) : 1;
    const auto blocks = [&](int64_t rows) {
      return q[0] * q[2] * slices * ceil_div(rows, kAttentionTile);
    };
    query_blocks_ = blocks(q[1]);
    key_blocks_ = blocks(keys);
    if (std::max(std::ranges::max(q), keys) > kLongestAxis ||
        std::max(query_blocks_, key_blocks_) > std::numeric_limits<int>::max()) {
      reject(
          "{}: queries {} with {} keys are too many for one launch on a GPU. Use a smaller "
          "micro-batch or a shorter sequence.",
          spec.op, q, keys);
    }
    problem_ = {
        .q = strides_of(spec.inputs[at.q]),
        .k = strides_of(spec.inputs[at.q + 1]),
        .v = strides_of(spec.inputs[at.q + 2]),
        .bias = biased_ ? bias_of(spec.inputs[at.bias]) : AttentionBias{},
        .queries = static_cast<int>(q[1]),
        .keys = static_cast<int>(keys),
        .heads = static_cast<int>(q[2]),
        .width = static_cast<int>(q[3]),
        .slices = static_cast<int>(slices),
        .scale = static_cast<float>(spec.attributes.real("scale")),
        .causal = spec.attributes.flag("causal"),
        .aligned = std::ranges::all_of(std::span(spec.inputs).first(at.q + 3), has_whole_quads),
        .stream = spec.attributes.integer("stream"),
        .threshold = dropout_threshold(rate_),
        .kept_factor = static_cast<float>(1 / (1 - rate_))};
  }

  // The op has that many outputs with rows. Of the inputs, dy, q, k and v are read in quads.
  AttentionProblem problem(const KernelArgs& args, size_t results) const {
    AttentionProblem p = problem_;
    p.q.data = args.input<float>(at_.q);
    p.k.data = args.input<float>(at_.q + 1);
    p.v.data = args.input<float>(at_.q + 2);
    if (biased_) p.bias.data = args.inputs[at_.bias];
    p.aligned = p.aligned && std::ranges::all_of(args.inputs.first(at_.q + 3), is_aligned) &&
                std::ranges::all_of(args.outputs.first(results), is_aligned);
    if (rate_ != 0) p.random = args.input<RandomState>(args.inputs.size() - 1);
    return p;
  }

  bool is_narrow() const { return problem_.width <= kAttentionTile; }

  template <class Parameters>
  void over_queries(void (*kernel)(Parameters), const Parameters& p) const {
    if (query_blocks_ > 0) launch(context_, kernel, query_blocks_, kAttentionThreads, p);
  }

  void over_keys(void (*kernel)(AttentionBackward), const AttentionBackward& p) const {
    if (key_blocks_ > 0) launch(context_, kernel, key_blocks_, kAttentionThreads, p);
  }

 private:
  Context context_;
  AttentionInputs at_;
  bool biased_;
  double rate_;
  int64_t query_blocks_ = 0, key_blocks_ = 0;
  AttentionProblem problem_{};
};

Kernel make_forward(const Context& context, const KernelSpec& spec) {
  if (Kernel kernel = make_cudnn_attention(context, spec)) return kernel;
  return [op = Attention(context, spec, kAttentionForward)](const KernelArgs& args) {
    op.over_queries(
        op.is_narrow() ? attention_narrow : attention_wide,
        {op.problem(args, 1), args.output<float>(0), args.output<float>(1), args.output<float>(2)});
  };
}

// Both backward ops' parameters, but for the outputs.
auto backward_parameters(const Attention& op, const KernelSpec& spec, size_t results) {
  return [op, results, dy = strides_of(spec.inputs[0]),
          y = strides_of(spec.inputs[4])](const KernelArgs& args) {
    AttentionBackward p = {.problem = op.problem(args, results),
                           .dy = dy,
                           .y = y,
                           .peaks = args.input<float>(5),
                           .log_sums = args.input<float>(6)};
    p.dy.data = args.input<float>(0);
    p.y.data = args.input<float>(4);
    return p;
  };
}

Kernel make_bias_backward(const Context& context, const KernelSpec& spec) {
  const Attention op(context, spec, kAttentionBackward);
  return [op, parameters = backward_parameters(op, spec, 0)](const KernelArgs& args) {
    AttentionBackward p = parameters(args);
    p.dbias = args.output<float>(0);
    op.over_queries(attention_dbias, p);
  };
}

Kernel make_backward(const Context& context, const KernelSpec& spec) {
  if (Kernel kernel = make_cudnn_attention(context, spec)) return kernel;
  const Attention op(context, spec, kAttentionBackward);
  return [op, parameters = backward_parameters(op, spec, 3)](const KernelArgs& args) {
    AttentionBackward p = parameters(args);
    p.dq = args.output<float>(0);
    p.dk = args.output<float>(1);
    p.dv = args.output<float>(2);
    op.over_queries(attention_row_dots, p);
    op.over_keys(op.is_narrow() ? attention_dkv_narrow : attention_dkv_wide, p);
    op.over_queries(op.is_narrow() ? attention_dq_narrow : attention_dq_wide, p);
  };
}

}  // namespace

std::vector<CudaOp> attention_ops() {
  return {{"attention", make_forward},
          {"attention_backward", make_backward},
          {"attention_bias_backward", make_bias_backward}};
}

}  // namespace pipefit::cuda
