#include "ir/ops/attention.h"

#include <optional>

#include "kernels/reference/families.h"

namespace pipefit::reference {
namespace {

// One head of one example. Queries are numbered i and keys j.
class Head {
 public:
  Head(const Operands& o, AttentionInputs at, int64_t example, int64_t head)
      : q(o.input(at.q)),
        k(o.input(at.q + 1)),
        v(o.input(at.q + 2)),
        queries(q.shape()[1]),
        keys(k.shape()[1]),
        scale(o.real("scale")),
        example_(example),
        head_(head),
        heads_(q.shape()[2]),
        width_(q.shape()[3]),
        single_(o.spec.inputs[at.q].dtype == DType::kFloat32),
        causal_(o.integer("causal") != 0),
        rate_(o.real("rate")),
        key_(rate_ != 0 ? example_key(o.random_state(), o.integer("stream"), example) : 0) {
    if (o.integer("biased") == 0) return;
    bias_.emplace(o.input(at.bias));
    is_mask_ = o.spec.inputs[at.bias].dtype == DType::kBool;
  }

  // Rounded to the inputs' type, as the saved peak must be one of them exactly.
  double score(int64_t i, int64_t j) const {
    const double added = bias(i, j);
    if (added == -kInfinity) return added;
    const double exact = dot(q, i, k, j) * scale + added;
    return single_ ? static_cast<float>(exact) : exact;
  }
  double dropout(int64_t i, int64_t j) const {
    return dropout_factor(key_, (head_ * queries + i) * keys + j, rate_);
  }
  int64_t query_index(int64_t i) const { return (example_ * heads_ + head_) * queries + i; }

  // Of row i of a and row j of b.
  double dot(const Input& a, int64_t i, const Input& b, int64_t j) const {
    return sum_of(width_,
                  [&](int64_t d) { return a(example_, i, head_, d) * b(example_, j, head_, d); });
  }

  // Row `row` of y, which has `length` rows, is the sum of weight(j) times row j of x. Columns are
  // taken a block at a time, so that the sums fit on the stack.
  template <class Weight>
  void mix(const Output& y, int64_t length, int64_t row, const Input& x, Weight weight) const {
    constexpr int64_t kBlock = 256;
    const int64_t first = ((example_ * length + row) * heads_ + head_) * width_;
    for (int64_t start = 0; start < width_; start += kBlock) {
      const int64_t columns = std::min(kBlock, width_ - start);
      std::array<double, kBlock> sums{};
      for (int64_t j = 0; j < x.shape()[1]; ++j) {
        const double factor = weight(j);
        for (int64_t d = 0; factor != 0 && d < columns; ++d) {
          sums[d] += factor * x(example_, j, head_, start + d);
        }
      }
      for (int64_t d = 0; d < columns; ++d) y.put(first + start + d, sums[d]);
    }
  }

  Input q, k, v;
  int64_t queries, keys;
  double scale;

 private:
  double bias(int64_t i, int64_t j) const {
    if (causal_ && j > i) return -kInfinity;
    if (!bias_) return 0;
    const double value = (*bias_)(example_, head_, i, j);
    if (!is_mask_) return value;
    return value != 0 ? 0 : -kInfinity;
  }

  int64_t example_, head_, heads_, width_;
  bool single_, causal_;
  double rate_;
  uint64_t key_;
  std::optional<Input> bias_;
  bool is_mask_ = false;
};

void forward(const Operands& o, const Head& h) {
  const Output y = o.output(0), peaks = o.output(1), log_sums = o.output(2);
  for (int64_t i = 0; i < h.queries; ++i) {
    const int64_t query = h.query_index(i);
    const double largest = max_of(h.keys, [&](int64_t j) { return h.score(i, j); });
    const bool blind = largest == -kInfinity;
    const double peak = blind ? 0 : largest;
    peaks.put(query, peak);
    const auto excess = [&](int64_t j) { return h.score(i, j) - peak; };
    const double log_sum = blind ? 0 : log_sum_exp(h.keys, excess);
    log_sums.put(query, log_sum);
    h.mix(y, h.queries, i, h.v,
          [&](int64_t j) { return std::exp(excess(j) - log_sum) * h.dropout(i, j); });
  }
}

// What both backward ops compute for query i and key j.
class Scores {
 public:
  Scores(const Operands& o, const Head& h)
      : h_(h), dy_(o.input(0)), y_(o.input(4)), peaks_(o.input(5)), log_sums_(o.input(6)) {}

  double probability(int64_t i, int64_t j) const {
    const int64_t query = h_.query_index(i);
    return std::exp((h_.score(i, j) - peaks_[query]) - log_sums_[query]);
  }

  // The mean over j of the probabilities' gradients is dy_i . y_i.
  double gradient(int64_t i, int64_t j) const {
    const double p = probability(i, j);
    if (p == 0) return 0;
    return p * (h_.dot(dy_, i, h_.v, j) * h_.dropout(i, j) - h_.dot(dy_, i, y_, i));
  }

 private:
  const Head& h_;
  Input dy_, y_, peaks_, log_sums_;
};

void backward(const Operands& o, const Head& h) {
  const Scores scores(o, h);
  const Output dq = o.output(0), dk = o.output(1), dv = o.output(2);
  for (int64_t i = 0; i < h.queries; ++i) {
    h.mix(dq, h.queries, i, h.k, [&](int64_t j) { return scores.gradient(i, j) * h.scale; });
  }
  for (int64_t j = 0; j < h.keys; ++j) {
    h.mix(dk, h.keys, j, h.q, [&](int64_t i) { return scores.gradient(i, j) * h.scale; });
    h.mix(dv, h.keys, j, o.input(0),
          [&](int64_t i) { return scores.probability(i, j) * h.dropout(i, j); });
  }
}

void bias_backward(const Operands& o, const Head& h) {
  const Scores scores(o, h);
  const Output dbias = o.output(0);
  for (int64_t i = 0; i < h.queries; ++i) {
    for (int64_t j = 0; j < h.keys; ++j) {
      dbias.put(h.query_index(i) * h.keys + j, scores.gradient(i, j));
    }
  }
}

Loop for_each_head(std::string_view op, AttentionInputs at,
                   void (*run)(const Operands&, const Head&)) {
  return {op, [=](const Operands& o) {
            const Extents& shape = o.spec.inputs[at.q].shape;
            for (int64_t example = 0; example < shape[0]; ++example) {
              for (int64_t head = 0; head < shape[2]; ++head) run(o, Head(o, at, example, head));
            }
          }};
}

}  // namespace

std::vector<Loop> attention_loops() {
  return {for_each_head("attention", kAttentionForward, forward),
          for_each_head("attention_backward", kAttentionBackward, backward),
          for_each_head("attention_bias_backward", kAttentionBackward, bias_backward)};
}

}  // namespace pipefit::reference
