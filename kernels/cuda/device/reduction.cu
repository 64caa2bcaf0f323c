#include "kernels/cuda/device/columns.cuh"
#include "kernels/cuda/device/packs.cuh"
#include "kernels/cuda/device/reduction.h"

namespace pipefit::cuda {
namespace {

// One kernel serves every kind, since the choice hides behind the memory traffic.
template <class T>
struct Reducer {
  Reduction::Kind kind;

  __device__ T identity() const { return kind == Reduction::Kind::kMax ? lowest<T>() : 0; }
  __device__ T term(T x) const { return kind == Reduction::Kind::kSumOfSquares ? x * x : x; }
  __device__ T operator()(T a, T b) const {
    return kind == Reduction::Kind::kMax ? Max()(a, b) : Sum()(a, b);
  }
};

template <class T>
__device__ void along_rows(const Reduction& p) {
  const Reducer<T> reducer = {p.kind};
  for_each_row(p.results, [&](Row row) {
    T total = reducer.identity();
    const auto add = [&](T x) { total = reducer(total, reducer.term(x)); };
    for_each_value(row.share(p.terms), add, static_cast<const T*>(p.x) + row.index * p.terms);
    total = block_reduce(total, reducer);
    if (!row.leads()) return;
    T& result = static_cast<T*>(p.y)[row.slot()];
    result = p.accumulate ? result + total : total;
  });
}

template <class T>
__device__ void along_columns(const Reduction& p) {
  const Reducer<T> reducer = {p.kind};
  const int64_t inner = p.inner.value;
  const auto terms_of = [&](int64_t column) {
    const Division place = divide(column, p.inner);
    const T* x = static_cast<const T*>(p.x) + place.quotient * p.terms * inner + place.remainder;
    return [=](int64_t i) { return reducer.term(x[i * inner]); };
  };
  reduce_columns(static_cast<T*>(p.y), p.accumulate, p.results, p.terms, terms_of, reducer);
}

}  // namespace

__global__ void reduce_rows_float32(Reduction p) { along_rows<float>(p); }
__global__ void reduce_rows_float64(Reduction p) { along_rows<double>(p); }
__global__ void reduce_rows_int64(Reduction p) { along_rows<int64_t>(p); }
__global__ void reduce_columns_float32(Reduction p) { along_columns<float>(p); }
__global__ void reduce_columns_float64(Reduction p) { along_columns<double>(p); }
__global__ void reduce_columns_int64(Reduction p) { along_columns<int64_t>(p); }

}  // namespace pipefit::cuda
