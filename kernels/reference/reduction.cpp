#include "kernels/reference/families.h"

namespace pipefit::reference {
namespace {

// `reduce` gets the number of terms of one result, and a function that gives each.
template <class Reduce>
Loop reduction(std::string_view op, Reduce reduce) {
  return {op, [reduce](const Operands& o) {
            const Input x = o.input(0);
            const Output y = o.output(0);
            const int64_t reduced = count_between(x.shape(), o.integer("begin"), o.integer("end"));
            const int64_t inner = count_between(x.shape(), o.integer("end"), x.shape().size());
            with_loop_type(o.spec.inputs[0].dtype, [&]<class T>(T) {
              for (int64_t i = 0; i < y.count; ++i) {
                const int64_t first = i / inner * reduced * inner + i % inner;
                y.put(i, reduce(reduced, [&](int64_t j) { return x.get<T>(first + j * inner); }));
              }
            });
          }};
}

template <class Term>
auto total(int64_t count, Term term) {
  decltype(term(0)) sum = 0;
  for (int64_t i = 0; i < count; ++i) sum = plus(sum, term(i));
  return sum;
}

template <class Term>
int64_t first_largest(int64_t count, Term term) {
  int64_t best = 0;
  for (int64_t i = 1; i < count && !std::isnan(term(best)); ++i) {
    if (term(i) > term(best) || std::isnan(term(i))) best = i;
  }
  return best;
}

template <class Term>
auto largest(int64_t count, Term term) {
  return count == 0 ? convert<decltype(term(0))>(-kInfinity) : term(first_largest(count, term));
}

void sum_squares(const Operands& o) {
  const Input x = o.input(0);
  o.output(0).put(0, sum_of(x.count(), [&](int64_t i) { return x[i] * x[i]; }));
}

}  // namespace

std::vector<Loop> reduction_loops() {
  return {
      reduction("sum", [](int64_t count, auto term) { return total(count, term); }),
      reduction("max", [](int64_t count, auto term) { return largest(count, term); }),
      reduction("argmax", [](int64_t count, auto term) { return first_largest(count, term); }),
      {"sum_squares", sum_squares},
  };
}

}  // namespace pipefit::reference
