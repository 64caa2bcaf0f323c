#include "ir/ops/attention.h"

#include "kernels/cpu/dropout.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/simd/routines.h"
#include "kernels/cpu/team.h"

namespace pipefit::cpu {
namespace {

// What both directions share. Heads are numbered across the batch.
class Heads {
 public:
  Heads(const KernelSpec& spec, AttentionInputs at, int64_t panels)
      : spec_(spec),
        at_(at),
        biased_(spec.attributes.flag("biased")),
        panels_(panels),
        per_example_(spec.inputs[at.q].shape[2]),
        stream_(spec.attributes.integer("stream")),
        rate_(spec.attributes.real("rate")),
        common_{.keys = spec.inputs[at.q + 1].shape[1],
                .width = spec.inputs[at.q].shape[3],
                .scale = static_cast<float>(spec.attributes.real("scale")),
                .causal = spec.attributes.flag("causal")},
        scratch_{.block = kAttentionTile, .width = common_.width} {
    while (most_workers() == 0 && scratch_.block > kQueryGroup) scratch_.block /= 2;
  }

  int64_t count() const { return spec_.inputs[at_.q].shape[0] * per_example_; }
  Range queries() const { return {0, spec_.inputs[at_.q].shape[1]}; }
  Range keys() const { return {0, common_.keys}; }
  int64_t block() const { return scratch_.block; }

  // 0 for heads so wide that the workspace cannot hold one vector of queries.
  int64_t most_workers() const { return spec_.workspace / scratch_bytes(); }
  Team team(int threads) const {
    return {threads, count() * queries().size() * keys().size(), most_workers()};
  }

  AttentionScratch scratch(const KernelArgs& args, int worker) const {
    return {reinterpret_cast<float*>(args.workspace + worker * scratch_bytes()), scratch_.block,
            scratch_.width};
  }

  Rows<const float> input(const KernelArgs& args, size_t index, int64_t head) const {
    const Extents& strides = spec_.inputs[index].strides;
    const int64_t offset = head / per_example_ * strides[0] + head % per_example_ * strides[2];
    return {args.input<float>(index) + offset, strides[1]};
  }

  Rows<float> output(const KernelArgs& args, size_t index, int64_t head) const {
    const Rows<float> rows = {args.output<float>(index), per_example_ * common_.width};
    return rows.from(head / per_example_ * spec_.outputs[index].shape[1],
                     head % per_example_ * common_.width);
  }

  Head head(const KernelArgs& args, int64_t index) const {
    Head head = common_;
    head.q = input(args, at_.q, index);
    head.k = input(args, at_.q + 1, index);
    head.v = input(args, at_.q + 2, index);
    if (biased_) head.bias = bias(args, index);
    if (rate_ != 0) {
      head.mask = Mask(rate_, example_key(random_state(args), stream_, index / per_example_),
                       index % per_example_ * queries().size() * keys().size());
    }
    return head;
  }

 private:
  Bias bias(const KernelArgs& args, int64_t head) const {
    const TensorSpec& tensor = spec_.inputs[at_.bias];
    const Extents& strides = tensor.strides;
    const int64_t offset = head / per_example_ * strides[0] + head % per_example_ * strides[1];
    Bias bias = {.query_stride = strides[2], .key_stride = strides[3]};
    if (tensor.dtype == DType::kBool) {
      bias.flags = args.input<uint8_t>(at_.bias) + offset;
    } else {
      bias.values = args.input<float>(at_.bias) + offset;
    }
    return bias;
  }

  Bytes scratch_bytes() const { return scratch_.floats(panels_) * Bytes{sizeof(float)}; }

  KernelSpec spec_;
  AttentionInputs at_;
  bool biased_;
  int64_t panels_, per_example_, stream_;
  double rate_;
  Head common_;
  AttentionScratch scratch_;
};

Kernel make_forward(const KernelSpec& spec, int threads) {
  const Heads heads(spec, kAttentionForward, AttentionScratch::kForwardPanels);
  if (heads.most_workers() == 0) return {};
  const int64_t blocks = ceil_div(heads.queries().size(), heads.block());
  return [=, team = heads.team(threads), &simd = routines()](const KernelArgs& args) {
    team.share(heads.count() * blocks, [&](int64_t task, int worker) {
      // A head's last queries come first, since under a causal mask they take longest.
      const int64_t head = task / blocks, block = blocks - 1 - task % blocks;
      const int64_t first_query = head * heads.queries().size();
      simd.attention({heads.head(args, head), heads.output(args, 0, head),
                      args.output<float>(1) + first_query, args.output<float>(2) + first_query},
                     heads.queries().piece(block, heads.block()), heads.scratch(args, worker));
    });
  };
}

HeadBackward backward_inputs(const Heads& heads, const KernelArgs& args, int64_t head) {
  const int64_t first_query = head * heads.queries().size();
  return {heads.head(args, head), heads.input(args, 0, head), heads.input(args, 4, head),
          args.input<float>(5) + first_query, args.input<float>(6) + first_query};
}

HeadBackward backward_head(const Heads& heads, const KernelArgs& args, int64_t index) {
  HeadBackward head = backward_inputs(heads, args, index);
  head.dq = heads.output(args, 0, index);
  head.dk = heads.output(args, 1, index);
  head.dv = heads.output(args, 2, index);
  return head;
}

// No two tasks add to the same gradient. A task is a whole head, at five products for each tile.
// When that would leave most workers idle, some tasks make dk and dv for a piece of the keys and
// others dq for a piece of the queries, at seven products.
Kernel make_backward(const KernelSpec& spec, int threads) {
  const Heads heads(spec, kAttentionBackward, AttentionScratch::kBackwardPanels);
  if (heads.most_workers() == 0) return {};
  const Team team = heads.team(threads);
  const Routines& simd = routines();
  if (2 * heads.count() > team.workers()) {
    return [=, &simd](const KernelArgs& args) {
      team.share(heads.count(), [&](int64_t head, int worker) {
        simd.attention_backward(backward_head(heads, args, head), heads.queries(), heads.keys(),
                                heads.scratch(args, worker));
      });
    };
  }
  constexpr int64_t kPiece = 2 * kAttentionTile;
  const int64_t key_pieces = ceil_div(heads.keys().size(), kPiece);
  const int64_t pieces = key_pieces + ceil_div(heads.queries().size(), kPiece);
  return [=, &simd](const KernelArgs& args) {
    team.share(heads.count() * pieces, [&](int64_t task, int worker) {
      HeadBackward head = backward_head(heads, args, task % heads.count());
      Range queries = heads.queries(), keys = heads.keys();
      if (const int64_t piece = task / heads.count(); piece < key_pieces) {
        keys = keys.piece(piece, kPiece);
        head.dq = {};
      } else {
        queries = queries.piece(pieces - 1 - piece, kPiece);
        head.dk = head.dv = {};
      }
      simd.attention_backward(head, queries, keys, heads.scratch(args, worker));
    });
  };
}

Kernel make_bias_backward(const KernelSpec& spec, int threads) {
  const Heads heads(spec, kAttentionBackward, AttentionScratch::kBackwardPanels);
  if (heads.most_workers() == 0) return {};
  const int64_t blocks = ceil_div(heads.queries().size(), heads.block());
  return [=, team = heads.team(threads), &simd = routines()](const KernelArgs& args) {
    const Rows<float> dbias = {args.output<float>(0), heads.keys().size()};
    team.share(heads.count() * blocks, [&](int64_t task, int worker) {
      HeadBackward head = backward_inputs(heads, args, task / blocks);
      head.dbias = dbias.from(task / blocks * heads.queries().size());
      simd.attention_backward(head, heads.queries().piece(task % blocks, heads.block()),
                              heads.keys(), heads.scratch(args, worker));
    });
  };
}

}  // namespace

std::vector<TunedOp> attention_ops() {
  return {{"attention", make_forward},
          {"attention_backward", make_backward},
          {"attention_bias_backward", make_bias_backward}};
}

}  // namespace pipefit::cpu
