#include "tests/support/random_job.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "ir/model_builder.h"
#include "ir/ops/activation.h"
#include "ir/ops/attention.h"
#include "ir/ops/batch_norm.h"
#include "ir/ops/creation.h"
#include "ir/ops/cross_entropy.h"
#include "ir/ops/dropout.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/embedding.h"
#include "ir/ops/layer_norm.h"
#include "ir/ops/matmul.h"
#include "ir/ops/reduction.h"
#include "ir/ops/view.h"

namespace pipefit {
namespace {

constexpr int kWidth = 4;
constexpr int64_t kVocabulary = 5;
constexpr int kLongest = 4;

// Every activation is [batch, length, width], so any layer can read any earlier one.
class RandomModel {
 public:
  RandomModel(Dice& dice, Model& model)
      : dice_(dice), model_(model), builder_(model, DType::kFloat64) {}

  void build() {
    const Dim length = builder_.dimension({"length", kLongest, kLongest});
    ids_ = builder_.input("ids", DType::kInt64, {length}, kVocabulary);
    labels_ = builder_.input("labels", DType::kInt64, {length}, 2 * kVocabulary);
    const Tensor tokens = embedding(weight({kVocabulary, kWidth}), ids_);
    activations_.push_back(tokens + slice(weight({kLongest, kWidth}), 0, 0, length));
    masks_.push_back(unsqueeze(less(ids_, labels_), -1));

    const int layers = dice_.between(2, 14);
    for (int i = 0; i < layers; ++i) {
      const auto scope = builder_.layer(fmt::format("layer{}", i));
      activations_.push_back(next_layer());
      if (dice_.one_in(10)) add_loss_term(activations_.back());
    }
    if (dice_.one_in(4)) new_weight({3});

    // The last bias always trains, so the model has something to learn.
    const size_t freezable = model_.weights.size();
    add_loss_term(activations_.back() + new_weight({kWidth}));
    const size_t frozen_prefix =
        dice_.one_in(5) ? dice_.between(1, static_cast<int>(freezable)) : 0;
    for (size_t i = 0; i < freezable; ++i)
      model_.weights[i].trainable &= i >= frozen_prefix && !dice_.one_in(8);
  }

 private:
  Tensor new_weight(const Shape& shape) {
    return weights_.emplace_back(
        builder_.weight(fmt::format("w{}", weights_.size()), shape, Initializer::uniform(0.8)));
  }

  Tensor weight(const Shape& shape) {
    Tensors alike;
    std::ranges::copy_if(weights_, std::back_inserter(alike),
                         [&](Tensor w) { return w.shape() == shape; });
    return !alike.empty() && dice_.one_in(3) ? dice_.any_of(alike) : new_weight(shape);
  }

  Tensor earlier() { return dice_.any_of(activations_); }

  // Plain, transposed, computed from weights, or made long before it is used.
  Tensor matrix() {
    if (!matrices_.empty() && dice_.one_in(4)) return dice_.any_of(matrices_);
    Tensor w = weight({kWidth, kWidth});
    if (dice_.one_in(3)) w = transpose(w);
    if (dice_.one_in(5)) w = tanh(dropout(w, 0.25));
    return matrices_.emplace_back(w);
  }

  Tensor attend(Tensor x) {
    const auto heads = [](Tensor t) { return reshape(t, {t.size(0), t.size(1), 2, kWidth / 2}); };
    const Tensor memory = heads(earlier());
    const Tensor values = heads(earlier());
    const AttentionOptions options{.causal = dice_.one_in(2), .dropout = dice_.one_in(2) ? 0.2 : 0};
    return reshape(attention(heads(x), memory, values, options), x.shape());
  }

  Tensor normalise_over_examples(Tensor x) {
    const Tensor gain = weight({kWidth});
    const BatchNorm norm =
        batch_norm(transpose(x), gain, weight({kWidth}), Dim::symbol(kNormGroup), 0.01);
    const size_t number = model_.averages.size();
    builder_.running_average(fmt::format("mean{}", number), norm.mean_sum, 0, 0.1);
    builder_.running_average(fmt::format("variance{}", number), norm.variance_sum, 1,
                             dice_.one_in(2) ? 0.1 : 0.5);
    return transpose(norm.y);
  }

  Tensor next_layer() {
    const Tensor x = activations_.back();
    const Tensor skip = earlier();
    switch (dice_.between(0, 12)) {
      case 0:
        return x + skip;
      case 1:
        return tanh(x) * skip;
      case 2:
        return gelu(x);
      case 3:
        return relu(x) - skip;
      case 4:
        return dropout(x, 0.3);
      case 5: {
        const Tensor gain = weight({kWidth});
        return layer_norm(x, gain, weight({kWidth}), 0.01);
      }
      case 6:
        return attend(x);
      case 7:
        return concat({slice(x, -1, 1, 3), slice(skip, -1, 2, 1)}, -1);
      case 8:
        masks_.push_back(less(skip, constant_like(skip, 0.1)));
        return where(dice_.any_of(masks_), x, skip);
      case 9:
        return x + embedding(weight({kVocabulary, kWidth}), ids_);
      case 10:
        return normalise_over_examples(x);
      default: {
        const Tensor w = matrix();
        return linear(x, w, dice_.one_in(2) ? weight({kWidth}) : Tensor());
      }
    }
  }

  void add_loss_term(Tensor x) {
    const double share = dice_.one_in(2) ? 1 : 0.3;
    if (dice_.one_in(3)) {
      const Tensor squares = x * x;
      builder_.add_mean_loss(squares, constant_like(x, 1), share);
    } else {
      const Tensor logits = linear(x, weight({kVocabulary, kWidth}));
      const Tensor losses = cross_entropy(logits, labels_);
      builder_.add_mean_loss(losses, counted_targets(logits, labels_), share);
    }
    if (dice_.one_in(5)) {
      const Tensor penalty = sum_squares(dice_.any_of(weights_));
      builder_.add_mean_loss(penalty, constant_like(penalty, 1), 0.01);
    }
  }

  Dice& dice_;
  Model& model_;
  ModelBuilder builder_;
  Tensor ids_, labels_;
  Tensors activations_, weights_, matrices_, masks_;
};

// `parts` consecutive ranges, none empty, that cover `whole`.
std::vector<BlockRange> random_ranges(Dice& dice, BlockRange whole, int parts) {
  std::set<int> ends = {whole.end};
  while (std::ssize(ends) < parts) ends.insert(dice.between(whole.begin + 1, whole.end));
  std::vector<BlockRange> ranges;
  ranges.reserve(parts);
  for (const int end : ends)
    ranges.push_back({ranges.empty() ? whole.begin : ranges.back().end, end});
  return ranges;
}

}  // namespace

Model random_model(Dice& dice) {
  Model model{.name = "random"};
  RandomModel(dice, model).build();
  return model;
}

Job random_job(Dice& dice, const Model& model) {
  using Kind = Optimizer::Kind;
  Job job{.batch = dice.between(1, 13),
          .dims = {{"length", dice.between(1, kLongest)}},
          .seed = dice.between(0, 99)};
  job.optimizer = {.kind = dice.any_of<Kind>({Kind::kSgd, Kind::kAdam, Kind::kAdamW}),
                   .weight_decay = dice.one_in(2) ? 0.1 : 0,
                   .clip = dice.one_in(2) ? 0.2 : 0,
                   .epsilon = 1e-3};  // Adam would blow up the rounding of a gradient that is zero.
  if (job.optimizer.kind == Kind::kSgd && dice.one_in(2)) job.optimizer.momentum = 0.9;
  job.learning_rate.peak = 0.02;
  if (model.has_norm_groups()) job.norm_group = std::min<int64_t>(job.batch, dice.between(2, 4));
  return job;
}

Partition random_partition(Dice& dice, const Problem& problem) {
  const auto devices = static_cast<int>(problem.cluster.size());
  const auto batch = static_cast<int>(problem.job.groups());
  const int stages = dice.between(1, std::min({devices, problem.chain.size(), 6}));
  const int replicas = dice.between(1, std::min({devices / stages, batch, 3}));
  std::vector<Rank> ranks(devices);
  std::iota(ranks.begin(), ranks.end(), 0);
  for (int i = 0; i < devices; ++i) std::swap(ranks[i], ranks[dice.between(i, devices - 1)]);

  Partition partition{.micro_batches =
                          dice.between(1, static_cast<int>(ceil_div(batch, replicas)))};
  for (const BlockRange blocks : random_ranges(dice, {0, problem.chain.size()}, stages)) {
    Stage& stage =
        partition.stages.emplace_back(Stage{blocks, {}, {ranks.end() - replicas, ranks.end()}});
    ranks.resize(ranks.size() - replicas);
    for (const BlockRange segment :
         random_ranges(dice, blocks, dice.between(1, std::min(4, blocks.size())))) {
      if (dice.one_in(2)) stage.recomputed.push_back(segment);
    }
  }
  return partition;
}

Cluster roomy_cluster(int devices) { return Cluster(devices, {device_kinds().front(), 8 * kMiB}); }

}  // namespace pipefit
