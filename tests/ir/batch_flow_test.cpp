// Random graphs, most of which mix their examples somewhere, against the interpreter.

#include "ir/batch_flow.h"

#include <gmock/gmock.h>

#include <cmath>
#include <map>
#include <numeric>

#include "ir/error.h"
#include "ir/file/dim_text.h"
#include "ir/op.h"
#include "ir/ops/batch_norm.h"
#include "ir/ops/creation.h"
#include "ir/ops/dropout.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/indexing.h"
#include "ir/ops/matmul.h"
#include "ir/ops/reduction.h"
#include "ir/ops/view.h"
#include "tests/ir/cut_batch.h"
#include "tests/support/dice.h"

namespace pipefit {
namespace {

using Kind = Flow::Kind;

class RandomGraph : public CutBatch {
 public:
  explicit RandomGraph(int seed) : dice_(seed) {
    pool_ = {w, gain, mask, broadcast(gain, x.shape()), broadcast(w, {batch, kWidth, kWidth}),
             x, h};
    for (int steps = dice_.between(2, 12); steps > 0; --steps) {
      try {
        const Tensor next = step(pick());
        const int64_t count = element_count(evaluate(next.shape(), sizes(kWhole)));
        if (count > 0 && count <= 400 && next.rank() <= 5) pool_.push_back(next);
      } catch (const InputError&) {
        continue;  // The shapes do not go together.
      }
    }
  }

  Tensor loss(int depth = 2) {
    if (depth == 0) return term();
    const Tensor a = loss(depth - 1);
    switch (dice_.between(0, 11)) {
      case 0:
        return a - loss(depth - 1);
      case 1:
        return scale(a, -0.5, dice_.between(0, 1));
      case 2:
        return a * exp(sum_all(gain));
      case 3:
        return mean(stack({a, loss(depth - 1)}));
      case 4:
        return dice_.one_in(2) ? tanh(a) : a * term();
      case 5:
        return dice_.one_in(2) ? a / divisor() : a * divisor();
      default:
        return a;
    }
  }

 private:
  Tensor pick() { return dice_.one_in(2) ? pool_.back() : dice_.any_of(pool_); }

  template <class T>
  std::vector<T> shuffled(std::vector<T> items) {
    for (int i = 1; i < std::ssize(items); ++i) std::swap(items[i], items[dice_.between(0, i)]);
    return items;
  }

  // The same elements, with their factors in any order and grouping.
  Shape regrouped(const Shape& shape) {
    Shape factors;
    for (const Dim& size : shape) {
      std::vector<DimTerm> terms = terms_of(size.text());
      if (terms.size() > 1) {
        factors.push_back(size);
        continue;
      }
      for (const std::string& factor : terms[0].factors) factors.push_back(parse_dim(factor));
      for (; terms[0].coefficient % 2 == 0; terms[0].coefficient /= 2) factors.emplace_back(2);
      factors.emplace_back(terms[0].coefficient);
    }
    Shape result = {1};
    for (const Dim& factor : dice_.one_in(3) ? shuffled(factors) : factors) {
      if (dice_.one_in(2) && result.back() != 1) result.emplace_back(1);
      result.back() = result.back() * factor;
    }
    return result;
  }

  // Any earlier value that has as many elements, in that shape.
  Tensor partner(Tensor t) {
    for (const Tensor other : shuffled(pool_)) {
      if (element_count(other.shape()) == element_count(t.shape()))
        return reshape(other, t.shape());
    }
    return t;
  }

  Tensor piece_of(Tensor t, int axis) {
    const Dim& whole = t.size(axis);
    const Dim first = dice_.any_of<Dim>({1, batch, batch * length, floor_div(whole, 2), whole});
    require((whole - first).evaluate(sizes(kWhole)) >= 0, "too short");
    return split(t, axis, {first, whole - first})[dice_.between(0, 1)];
  }

  Tensor dropped(Tensor t, int axis) {
    const std::optional<ExampleAxis> at = BatchFlow(graph).examples_in(t.id());
    if (!at || dice_.one_in(2)) return dropout(t, 0.3);
    const Dim inner = element_count(std::span(t.shape()).subspan(at->axis + 1)) * at->inner;
    Attributes attributes;
    attributes.set_real("rate", 0.3).set_dim("stream", axis).set_dim("examples", batch);
    return apply("dropout", {t, builder.random_state()}, attributes.set_dim("inner", inner));
  }

  Tensor step(Tensor t) {
    require(t.rank() > 0, "a scalar");
    const int axis = dice_.between(0, t.rank() - 1);
    Extents axes(t.rank());
    std::iota(axes.begin(), axes.end(), 0);
    switch (dice_.between(0, 19)) {
      case 0:
      case 1:
      case 2:
        return reshape(t, regrouped(t.shape()));
      case 3:
      case 4:
        return permute(t, shuffled(axes));
      case 5:
      case 6:
        return tanh(t) * partner(t);
      case 7:
        return concat({t, partner(t)}, axis);
      case 8:
        return concat({t, dice_.any_of(pool_)}, axis);
      case 9:
        return piece_of(t, axis);
      case 10:
        return sum(t, axis, axis + 1);
      case 11:
        return dice_.one_in(2) ? max(t, axis, axis + 1) : cumsum(t, axis);
      case 12:
        return t - unsqueeze(mean(t, axis, axis + 1), axis);
      case 13:
        return matmul(transpose(t), partner(t));
      case 14:
        return apply("softmax", {t});
      case 15:
        return dropped(t, axis);
      case 16: {
        require(t.rank() > 1, "a vector");
        const Tensor ones = broadcast(sum_all(gain), {t.size(1)});
        const Dim group = dice_.any_of<Dim>({1, 2, length}) *
                          (dice_.one_in(3) ? Dim(1) : Dim::symbol(kNormGroup));
        const BatchNorm norm = batch_norm(t, ones, ones, group, 0.1);
        return dice_.one_in(3) ? norm.variance_sum : norm.y;
      }
      case 17:
        return apply("every", {t}, Attributes().set_dim("axis", axis).set_dim("step", 2));
      case 18:
        return t + tanh(cast(iota(builder, t.size(-1)), t.dtype()));
      default:
        return unsqueeze(t, axis) + dice_.any_of(pool_);
    }
  }

  Tensor divisor() {
    const Tensor count =
        dice_.one_in(2)
            ? sum_all(mask)
            : size(dice_.any_of<Dim>({batch, length, batch * length, batch * length - 1}));
    const Tensor moved = scale(count, dice_.between(1, 2), dice_.between(0, 1));
    return dice_.one_in(3) ? at_least(moved, dice_.between(1, 40)) : moved;
  }

  Tensor term() {
    const Tensor t = pick();
    if (dice_.one_in(3)) return mean(t);
    if (dice_.one_in(4)) return sum_all(t / divisor());
    return dice_.one_in(4) ? sum_all(t) : sum_all(t) / divisor();
  }

  Dice dice_;
  Tensors pool_;
};

// The elements of `whole` that belong to the piece's examples.
std::vector<double> part_of(const HostTensor& whole, const ExampleAxis& at, CutBatch::Piece piece) {
  const int64_t inner = at.inner.evaluate(CutBatch::sizes(piece)) *
                        element_count(std::span(whole.shape()).subspan(at.axis + 1));
  std::vector<double> part;
  for (int64_t i = 0; i < whole.count(); ++i) {
    const int64_t example = i / inner % CutBatch::kExamples - piece.first;
    if (example >= 0 && example < piece.examples) part.push_back(whole[i]);
  }
  return part;
}

bool are_close(const std::vector<double>& a, const std::vector<double>& b) {
  return std::ranges::equal(
      a, b, [](double x, double y) { return std::abs(x - y) <= 1e-9 * (1 + std::abs(x)); });
}

TEST(BatchFlow, WhatItSaysOfAValueHoldsWhenTheBatchIsCut) {
  std::map<Kind, int> seen;
  for (int seed = 0; seed < 600; ++seed) {
    const RandomGraph random(seed);
    BatchFlow flow(random.graph);
    std::vector<ValueId> values;
    for (ValueId id = random.h.id(); id < random.graph.value_count(); ++id) {
      const Kind kind = flow.of(id).kind;
      ++seen[kind];
      if (kind != Kind::kMixed && kind != Kind::kGroups) values.push_back(id);
    }
    const std::vector<HostTensor> whole = random.run(values, CutBatch::kWhole);
    std::map<size_t, std::vector<double>> totals;
    for (const CutBatch::Piece piece : CutBatch::kPieces) {
      const std::vector<HostTensor> parts = random.run(values, piece);
      for (size_t i = 0; i < values.size(); ++i) {
        if (flow.of(values[i]).kind == Kind::kTotal) {
          totals[i].resize(parts[i].count());
          for (int64_t j = 0; j < parts[i].count(); ++j) totals[i][j] += parts[i][j];
          continue;
        }
        const std::optional<ExampleAxis> at = flow.examples_in(values[i]);
        ASSERT_TRUE(
            are_close(parts[i].values(), at ? part_of(whole[i], *at, piece) : whole[i].values()))
            << "seed " << seed << ", " << random.graph.describe(values[i]);
      }
    }
    for (const auto& [i, total] : totals) {
      ASSERT_TRUE(are_close(total, whole[i].values())) << "seed " << seed;
    }
  }
  for (const Kind kind : {Kind::kShared, Kind::kUniform, Kind::kPerExample, Kind::kTotal}) {
    EXPECT_GT(seen[kind], 100);
  }
}

TEST(BatchFlow, TheTermsOfRandomLossesAddUpOverPieces) {
  int splits = 0, mixes = 0;
  for (int seed = 0; seed < 600; ++seed) {
    RandomGraph random(seed);
    const Tensor loss = random.loss();
    const SplitLoss split = split_loss(random.builder, loss);
    ++(split.mixing.empty() ? splits : mixes);
    ASSERT_TRUE(
        are_close({random.total(split)}, random.run({loss.id()}, CutBatch::kWhole)[0].values()))
        << "seed " << seed << " " << split.mixing;
  }
  EXPECT_GT(splits, 150);
  EXPECT_GT(mixes, 150);
}

}  // namespace
}  // namespace pipefit
