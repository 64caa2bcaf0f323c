#include "kernels/cuda/device/indexing.h"

#include "kernels/cuda/device/threads.cuh"

namespace pipefit::cuda {
namespace {

// Calls `function` with a zero of the type, which is not bool. All threads choose alike.
template <class Function>
__device__ void with_number_type(Storage storage, Function function) {
  if (storage == Storage::kFloat32) {
    function(float{});
  } else if (storage == Storage::kFloat64) {
    function(double{});
  } else {
    function(int64_t{});
  }
}

struct Offsets {
  int64_t values, index, output;
};

__device__ Offsets locate(const Indexing& p, int64_t item) {
  Offsets at = {};
#pragma unroll 1
  for (int axis = 0; axis < p.rank; ++axis) {
    const Division digit = divide(item, p.axes[axis].size);
    item = digit.quotient;
    at.values += digit.remainder * p.axes[axis].strides[Indexing::kValues];
    at.index += digit.remainder * p.axes[axis].strides[Indexing::kIndex];
    at.output += digit.remainder * p.axes[axis].strides[Map::kOutput];
  }
  return at;
}

// Calls visit(j) for this thread's place in each tile of its team's part of a line. The whole block
// makes equally many calls, so j may lie past the end.
template <class Visit>
__device__ void for_each_tile(int64_t length, Visit visit) {
  const Share tiles = {int64_t{blockIdx.y} * blockDim.x, int64_t{gridDim.y} * blockDim.x, length};
  for_each_index(tiles, [&](int64_t first) { visit(first + threadIdx.x); });
}

template <class T>
__device__ void scatter(const Indexing& p) {
  constexpr int64_t kNowhere = -1;
  __shared__ int64_t places[kBlockThreads];
  __shared__ T terms[kBlockThreads];
  const unsigned team = threadIdx.y * blockDim.x, thread = team + threadIdx.x;
  for_each_row(p.count, [&](Row line) {
    const Offsets at = locate(p, line.index);
    T* sums = static_cast<T*>(p.output) + blockIdx.y * p.part_stride + at.output;
    for_each_tile(p.length, [&](int64_t j) {
      int64_t place = kNowhere;
      if (line.exists && j < p.length) {
        place = p.index[at.index + j * p.along[Indexing::kIndex]];
        terms[thread] = static_cast<const T*>(p.values)[at.values + j * p.along[Indexing::kValues]];
      }
      places[thread] = place;
      __syncthreads();
      bool first = place >= 0 && place < p.size;
      T sum = 0;
#pragma unroll 1
      for (unsigned other = team; first && other < team + blockDim.x; ++other) {
        if (places[other] != place) continue;
        first = other >= thread;
        sum = Sum()(sum, terms[other]);
      }
      if (first) {
        T& total = sums[place * p.along[Map::kOutput]];
        total = Sum()(total, sum);
      }
      __syncthreads();  // The next tile writes the same memory, shared and global.
    });
  });
}

__device__ int64_t start_of(const Lines& p, int64_t line) {
  const Division place = divide(line, p.inner);
  return place.quotient * p.length * p.inner.value + place.remainder;
}

// Each round doubles how far back a thread's sum reaches in the tile.
template <class T, class Total>
__device__ void cumsum(const Lines& p) {
  __shared__ Total sums[kBlockThreads];
  const unsigned team = threadIdx.y * blockDim.x, thread = team + threadIdx.x;
  for_each_row(p.count, [&](Row line) {
    const int64_t start = start_of(p, line.index);
    Total before = 0;
    for_each_tile(p.length, [&](int64_t j) {
      const bool exists = line.exists && j < p.length;
      const int64_t at = start + (p.reverse ? p.length - 1 - j : j) * p.inner.value;
      Total sum = exists ? static_cast<const T*>(p.x)[at] : 0;
      sums[thread] = sum;
      __syncthreads();
      for (unsigned reach = 1; reach < blockDim.x; reach *= 2) {
        if (threadIdx.x >= reach) sum += sums[thread - reach];
        __syncthreads();
        sums[thread] = sum;
        __syncthreads();
      }
      if (exists) static_cast<T*>(p.y)[at] = static_cast<T>(before + sum);
      before += sums[team + blockDim.x - 1];
      __syncthreads();  // The next tile writes the same memory.
    });
  });
}

template <class T>
__device__ void argmax(const Lines& p) {
  for_each_row(p.count, [&](Row line) {
    const T* x = static_cast<const T*>(p.x) + start_of(p, line.index);
    T best = lowest<T>();
    int64_t place = threadIdx.x;
    for_each_index(line.share(p.length), [&](int64_t j) {
      const T value = x[j * p.inner.value];
      if (value <= best || is_nan(best)) return;
      best = value;
      place = j;
    });
    const T largest = block_reduce(best, Max());
    place = block_reduce(best == largest || is_nan(best) ? place : kLargestInteger, Min());
    if (line.leads()) static_cast<int64_t*>(p.y)[line.index] = place;
  });
}

template <class T>
__device__ int64_t count_earlier(const TopK& p, const T* row, int64_t own) {
  const T mine = row[own];
  const auto exceeds = [](T a, T b) { return a > b || (is_nan(a) && !is_nan(b)); };
  int64_t earlier = 0;
  for (int64_t j = 0; j < p.length && earlier < p.k; ++j) {
    const T high = p.largest ? row[j] : mine, low = p.largest ? mine : row[j];
    earlier += (j < own ? !exceeds(low, high) : exceeds(high, low)) ? 1 : 0;
  }
  return earlier;
}

}  // namespace

__global__ void gather_elements(Indexing p) {
  for_each_index(flat_share(p.count), [&](int64_t item) {
    const Offsets at = locate(p, item);
    const int64_t place = p.index[at.index];
    const auto move = [&](auto element) {
      using T = decltype(element);
      if (place >= 0 && place < p.size) {
        element = static_cast<const T*>(p.values)[at.values + place * p.along[Indexing::kValues]];
      }
      static_cast<T*>(p.output)[item] = element;
    };
    if (p.storage == Storage::kBool) return move(uint8_t{});
    with_number_type(p.storage, move);
  });
}

__global__ void scatter_lines(Indexing p) {
  with_number_type(p.storage, [&](auto zero) { scatter<decltype(zero)>(p); });
}

__global__ void cumsum_lines(Lines p) {
  if (p.storage == Storage::kFloat32) {
    cumsum<float, double>(p);
  } else if (p.storage == Storage::kFloat64) {
    cumsum<double, double>(p);
  } else {
    cumsum<int64_t, uint64_t>(p);
  }
}

__global__ void argmax_lines(Lines p) {
  with_number_type(p.storage, [&](auto zero) { argmax<decltype(zero)>(p); });
}

__global__ void top_k_by_counting(TopK p) {
  with_number_type(p.storage, [&](auto zero) {
    for_each_index(flat_share(p.count), [&](int64_t item) {
      const Division at = divide(item, p.width);
      const auto* row = static_cast<const decltype(zero)*>(p.x) + at.quotient * p.length;
      const int64_t own = at.remainder, rank = own < p.length ? count_earlier(p, row, own) : own;
      if (rank < p.k) p.places[at.quotient * p.k + rank] = own;
    });
  });
}

}  // namespace pipefit::cuda
