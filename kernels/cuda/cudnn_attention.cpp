// cuDNN knows attention by the pattern of its operations, so their order here is not free. Its
// tensors are halves, which are staged in the workspace for some examples at a time.

#include "kernels/cuda/cudnn_attention.h"

#include <array>
#include <limits>

#include "ir/ops/attention.h"
#include "ir/ops/fused.h"
#include "kernels/cuda/cudnn_graph.h"
#include "kernels/cuda/map.h"
#include "kernels/hints.h"

namespace pipefit::cuda {
namespace {

using Tensor = CudnnGraph::Tensor;

constexpr int kAmpere = 8;
constexpr int64_t kWidthGrain = 8, kWidest = 128;
constexpr Bytes kStagingAlignment = 256;
constexpr int kMostBuilds = 3;  // Each compiles a kernel.

// Swaps the last two of four.
Extents turned(Extents x) {
  std::swap(x[2], x[3]);
  return x;
}

// The graph for some examples, and the copies between the op's operands and its stored tensors.
class Staged {
 public:
  Staged(const Context& context, const KernelSpec& spec, int64_t examples)
      : context_(context),
        spec_(spec),
        examples_(examples),
        half_(factor_type(spec)),
        type_(half_ == DType::kBFloat16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_HALF) {
    spec.op == "attention" ? add_forward() : add_backward();
  }

  Bytes bytes() const { return bytes_; }
  CudnnPlan build() const { return graph_.build(context_.cudnn); }

  Kernel kernel(const CudnnPlan& plan) const {
    const Bytes log_sums =
        spec_.op == "attention" ? spec_.outputs[2].count() * size_of(DType::kFloat32) : 0;
    return [plan, log_sums, context = context_, before = before_, after = after_, places = places_,
            bytes = bytes_, batch = spec_.inputs[0].shape[0],
            examples = examples_](const KernelArgs& args) {
      std::vector<void*> addresses;
      addresses.reserve(places.size());
      for (const Bytes place : places) addresses.push_back(args.workspace + place);
      for (int64_t first = 0; first < batch; first += examples) {
        for (const Move& move : before) move.run_in(args, first);
        plan.run(context.cudnn, addresses, args.workspace + bytes);
        for (const Move& move : after) move.run_out(args, first);
      }
      if (log_sums > 0)
        check(cudaMemsetAsync(args.outputs[2], 0, log_sums, context.stream), "cudaMemsetAsync");
    };
  }

 private:
  struct Move {
    Kernel kernel;
    std::vector<size_t> operands;  // The op's inputs, or its one output.
    std::vector<int64_t> strides;  // Of their examples.
    Bytes place;

    void run_in(const KernelArgs& args, int64_t first) const {
      std::array<const void*, 2> from{};
      for (size_t i = 0; i < operands.size(); ++i)
        from.at(i) = args.input<float>(operands[i]) + first * strides[i];
      const std::array<void*, 1> to = {args.workspace + place};
      kernel({std::span(from).first(operands.size()), to});
    }
    void run_out(const KernelArgs& args, int64_t first) const {
      const std::array<const void*, 1> from = {args.workspace + place};
      const std::array<void*, 1> to = {args.output<float>(operands[0]) + first * strides[0]};
      kernel({from, to});
    }
  };

  TensorSpec piece_of(TensorSpec x) const {
    x.shape[0] = examples_;
    return x;
  }

  // Dense room in the workspace. It is the next stored tensor's.
  TensorSpec stage(const TensorSpec& like) {
    const Extents shape = piece_of(like).shape;
    const TensorSpec staged{shape.size() == 4 ? half_ : DType::kFloat32, shape,
                            dense_strides(shape)};
    places_.push_back(bytes_);
    bytes_ += round_up(staged.count() * size_of(staged.dtype), kStagingAlignment);
    return staged;
  }

  // cuDNN's axes are [batch, heads, length, width], and a number for each query has width 1.
  Tensor store(const TensorSpec& x, bool is_turned = false) {
    const Extents &n = x.shape, &step = x.strides;
    if (n.size() == 3)
      return graph_.stored(CUDNN_DATA_FLOAT, {n[0], n[1], n[2], 1}, {step[0], step[1], 1, 1});
    const Extents shape = {n[0], n[2], n[1], n[3]}, strides = {step[0], step[2], step[1], 1};
    return graph_.stored(type_, is_turned ? turned(shape) : shape,
                         is_turned ? turned(strides) : strides);
  }

  // One input, or the sum of two.
  Tensor input(const std::vector<size_t>& indices, bool is_turned = false) {
    const TensorSpec staged = stage(spec_.inputs[indices[0]]);
    KernelSpec move{.op = "fused", .attributes = conversion_to(staged.dtype), .outputs = {staged}};
    if (indices.size() == 2)
      move.attributes = fused_attributes({{.op = &find_op("add"), .operands = {0, 1}}});
    std::vector<int64_t> strides;
    strides.reserve(indices.size());
    for (const size_t index : indices)
      strides.push_back(move.inputs.emplace_back(piece_of(spec_.inputs[index])).strides[0]);
    before_.push_back({make_fused(context_, move), indices, strides, places_.back()});
    return store(staged, is_turned);
  }

  Tensor output(size_t index) {
    const TensorSpec to = piece_of(spec_.outputs[index]), staged = stage(to);
    const KernelSpec move{"fused", conversion_to(to.dtype), {staged}, {to}};
    after_.push_back({make_fused(context_, move), {index}, {to.strides[0]}, places_.back()});
    return store(staged);
  }

  Tensor scores(const Tensor& q, const Tensor& turned_k, const Tensor& scale) {
    const Extents shape = {q.shape[0], q.shape[1], q.shape[2], turned_k.shape[3]};
    return graph_.map(CUDNN_POINTWISE_MUL,
                      {graph_.product(q, turned_k, graph_.inner(shape)), scale});
  }

  Tensor masked(const Tensor& x) {
    if (!spec_.attributes.flag("causal")) return x;
    const Tensor query = graph_.index(2, x, graph_.inner(x.shape, CUDNN_DATA_INT32));
    const Tensor key = graph_.index(3, x, graph_.inner(x.shape, CUDNN_DATA_INT32));
    const Tensor sees =
        graph_.map(CUDNN_POINTWISE_CMP_GE, {query, key}, graph_.inner(x.shape, CUDNN_DATA_BOOLEAN));
    return graph_.map(CUDNN_POINTWISE_BINARY_SELECT,
                      {x, graph_.scalar(std::numeric_limits<float>::lowest()), sees});
  }

  Tensor over_rows(cudnnReduceTensorOp_t how, const Tensor& x) {
    return graph_.reduce(how, x, graph_.inner({x.shape[0], x.shape[1], x.shape[2], 1}));
  }

  Tensor turn(const Tensor& x) {
    return graph_.reshape(x, graph_.inner(type_, turned(x.shape), turned(dense_strides(x.shape))));
  }

  Tensor scale() { return graph_.scalar(static_cast<float>(spec_.attributes.real("scale"))); }

  // The peaks take the whole of cuDNN's statistic, and the log sums are zeros.
  void add_forward() {
    const Tensor q = input({0}), k = input({1}, true), v = input({2});
    const Tensor s = masked(scores(q, k, scale()));
    const Tensor peaks = over_rows(CUDNN_REDUCE_TENSOR_MAX, s);
    const Tensor powers =
        graph_.map(CUDNN_POINTWISE_EXP, {graph_.map(CUDNN_POINTWISE_SUB, {s, peaks})});
    const Tensor sums = over_rows(CUDNN_REDUCE_TENSOR_ADD, powers);
    const Tensor log_sums = graph_.map(CUDNN_POINTWISE_LOG, {sums});
    graph_.map(CUDNN_POINTWISE_ADD, {peaks, log_sums}, output(1));
    const Tensor p = graph_.map(CUDNN_POINTWISE_DIV, {powers, sums}, graph_.inner(s.shape, type_));
    graph_.product(p, v, output(0));
  }

  // Without a tensor in float32 for dq, cuDNN does not sum it with atomics.
  void add_backward() {
    const Tensor dy = input({0}), q = input({1}), k = input({2}, true), v = input({3}, true);
    const Tensor y = input({4}), statistics = input({5, 6}), factor = scale();
    const Tensor row_dots =
        over_rows(CUDNN_REDUCE_TENSOR_ADD, graph_.map(CUDNN_POINTWISE_MUL, {dy, y}));
    const Tensor one = graph_.scalar(1);
    const Tensor dots =
        graph_.map(CUDNN_POINTWISE_MUL, {row_dots, one}, store(stage(spec_.inputs[5])));
    const Tensor shifted = graph_.map(CUDNN_POINTWISE_SUB, {scores(q, k, factor), statistics});
    const Tensor p = graph_.map(CUDNN_POINTWISE_EXP, {masked(shifted)});
    const Tensor turned_p = turn(p);
    graph_.product(turned_p, dy, output(2));
    const Tensor dp = graph_.product(dy, v, graph_.inner(p.shape));
    const Tensor centred = graph_.map(CUDNN_POINTWISE_SUB, {dp, dots});
    const Tensor ds =
        graph_.map(CUDNN_POINTWISE_MUL, {graph_.map(CUDNN_POINTWISE_MUL, {centred, p}), factor});
    const Tensor turned_ds = turn(ds);
    graph_.product(turned_ds, q, output(1));
    const Extents& n = spec_.inputs[2].shape;
    const Tensor plain_k =
        graph_.reshape(k, graph_.inner(CUDNN_DATA_FLOAT, turned(k.shape),
                                       {n[1] * n[2] * n[3], n[3], n[2] * n[3], 1}));
    graph_.product(ds, plain_k, output(0));
  }

  const Context& context_;
  const KernelSpec& spec_;
  int64_t examples_;
  DType half_;
  cudnnDataType_t type_;
  CudnnGraph graph_;
  std::vector<Move> before_, after_;
  std::vector<Bytes> places_;  // Of the stored tensors.
  Bytes bytes_ = 0;
};

bool suits(const Context& context, const KernelSpec& spec) {
  const size_t at = spec.op == "attention" ? kAttentionForward.q : kAttentionBackward.q;
  const Extents &q = spec.inputs[at].shape, &k = spec.inputs[at + 1].shape;
  return is_half(factor_type(spec)) && context.generation >= kAmpere && is_made_once(spec) &&
         !spec.attributes.flag("biased") && spec.attributes.real("rate") == 0 &&
         q[3] % kWidthGrain == 0 && q[3] <= kWidest && q[1] > 1 && k[1] > 1;
}

}  // namespace

Kernel make_cudnn_attention(const Context& context, const KernelSpec& spec) {
  if (!suits(context, spec)) return {};
  const int64_t batch = spec.inputs[0].shape[0];
  int64_t most = spec.workspace / Staged(context, spec, 1).bytes();
  for (int builds = 0; builds < kMostBuilds && most > 0; ++builds) {
    int64_t examples = std::min(most, batch);
    while (batch % examples != 0) --examples;
    const Staged staged(context, spec, examples);
    const CudnnPlan plan = staged.build();
    if (!plan.plan) return {};
    const Bytes needed = staged.bytes() + plan.workspace;
    if (needed <= spec.workspace) return staged.kernel(plan);
    most = examples * spec.workspace / needed;
  }
  return {};
}

}  // namespace pipefit::cuda
