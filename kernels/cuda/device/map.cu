#include "kernels/cuda/device/halves.cuh"
#include "kernels/cuda/device/map.h"
#include "kernels/cuda/device/map_functions.cuh"

namespace pipefit::cuda {
namespace {

// Out of range saturates, and NaN becomes 0.
template <class T>
__device__ int64_t to_integer(T value) {
  constexpr T kBound = 0x1p63;
  if (value >= kBound) return kLargestInteger;
  if (value < -kBound) return lowest<int64_t>();
  return isnan(value) ? 0 : static_cast<int64_t>(value);
}
__device__ int64_t to_integer(int64_t value) { return value; }

// Where a thread's pack lies.
struct Place {
  int64_t offsets[Map::kOperands];
  int64_t column;
};

template <int N>
__device__ Place locate(const Map& map, int64_t pack) {
  Place place = {};
#pragma unroll 1
  for (int axis = 0; axis < map.rank; ++axis) {
    const Division digit =
        axis + 1 < map.rank ? divide(pack, map.axes[axis].size) : Division{0, pack};
    pack = digit.quotient;
    if (axis == map.column_axis) place.column = digit.remainder * N;
#pragma unroll
    for (int i = 0; i < Map::kOperands; ++i) {
      place.offsets[i] += digit.remainder * map.axes[axis].strides[i];
    }
  }
  return place;
}

// One operand's elements of a pack. Only the first `count` exist.
template <class T, int N>
struct Elements {
  int64_t offset, step;
  int count;

  __device__ Pack<T, N> load(const void* data, Storage storage) const {
    if (storage == Storage::kBool) return gather<T>(static_cast<const uint8_t*>(data));
    return read(static_cast<const T*>(data));
  }

  __device__ void store(void* data, Storage storage, Pack<T, N> pack) const {
    if (storage == Storage::kFloat32) {
      scatter(static_cast<float*>(data), pack, [](T x) { return static_cast<float>(x); });
    } else if (storage == Storage::kFloat64) {
      scatter(static_cast<double*>(data), pack, [](T x) { return static_cast<double>(x); });
    } else if (storage == Storage::kInt64) {
      scatter(static_cast<int64_t*>(data), pack, [](T x) { return to_integer(x); });
    } else {
      scatter(static_cast<uint8_t*>(data), pack, [](T x) { return x != 0; });
    }
  }

  // The same for the type of the kernel and the halves.
  __device__ Pack<T, N> load_floats(const void* data, Storage storage) const {
    if (!is_half(storage)) return read(static_cast<const T*>(data));
    const Pack<uint16_t, N> halves = read(static_cast<const uint16_t*>(data));
    Pack<T, N> pack;
#pragma unroll
    for (int i = 0; i < N; ++i) pack.values[i] = from_half(storage, halves.values[i]);
    return pack;
  }

  __device__ void store_floats(void* data, Storage storage, Pack<T, N> pack) const {
    if (!is_half(storage)) return scatter(static_cast<T*>(data), pack, [](T x) { return x; });
    scatter(static_cast<uint16_t*>(data), pack, [=](T x) { return to_half(storage, x); });
  }

 private:
  template <class Stored>
  __device__ bool is_pack(const Stored* data) const {
    return N == kPackSize && (sizeof(Stored) == sizeof(float) || sizeof(Stored) == 2) &&
           count == N && step == 1 && misalignment(data + offset) % (N * sizeof(Stored)) == 0;
  }

  template <class Stored>
  __device__ Pack<Stored, N> read(const Stored* data) const {
    return is_pack(data) ? At<N>{offset}.load(data) : gather<Stored>(data);
  }

  template <class As, class Stored>
  __device__ Pack<As, N> gather(const Stored* data) const {
    Pack<As, N> pack;
#pragma unroll
    for (int i = 0; i < N; ++i) pack.values[i] = i < count ? data[offset + i * step] : 0;
    return pack;
  }

  template <class Stored, class Convert>
  __device__ void scatter(Stored* data, Pack<T, N> pack, Convert convert) const {
    Pack<Stored, N> stored;
#pragma unroll
    for (int i = 0; i < N; ++i) stored.values[i] = convert(pack.values[i]);
    if (is_pack(data)) return At<N>{offset}.store(data, stored);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i < count) data[offset + i * step] = stored.values[i];
    }
  }
};

template <class T, int N>
__device__ Elements<T, N> elements_at(const Map& map, const Place& place, int operand) {
  const int64_t left = map.columns - place.column;
  return {place.offsets[operand], map.steps[operand], left < N ? static_cast<int>(left) : N};
}

template <class T, int N, bool Costly = false>
__device__ void run(const Map& map) {
  for_each_index(flat_share(map.packs), [&](int64_t pack) {
    const Place place = locate<N>(map, pack);
    const auto elements = [&](int operand) { return elements_at<T, N>(map, place, operand); };
    const auto input = [&](int i) {
      return i < map.arity ? elements(i).load(map.inputs[i], map.storage[i]) : Pack<T, N>{};
    };
    Pack<T, N> result;
    if constexpr (Costly) {
      result = compute_costly(map.step, input(0), input(1));
    } else {
      result = compute(map.step, place.column, input(0), input(1), input(2));
    }
    elements(Map::kOutput).store(map.output, map.storage[Map::kOutput], result);
  });
}

template <class T, int N>
__device__ void run_chain(const MapChain& chain) {
  const Map& map = chain.map;
  for_each_index(flat_share(map.packs), [&](int64_t pack) {
    const Place place = locate<N>(map, pack);
    const auto input = [&](int i) {
      return i < map.arity
                 ? elements_at<T, N>(map, place, i).load_floats(map.inputs[i], map.storage[i])
                 : Pack<T, N>{};
    };
    const Pack<T, N> first = input(0), second = input(1), third = input(2);
    Pack<T, N> last = {};
    // By comparisons, since an array with a varying index would leave the registers.
    const auto operand = [&](int i) {
      return each([=](T x, T a, T b, T c) { return i < 0    ? x
                                                   : i == 0 ? a
                                                   : i == 1 ? b
                                                            : c; }, last,
                  first, second, third);
    };
#pragma unroll 1
    for (int i = 0; i < chain.count; ++i) {
      const MapChain::Link& link = chain.links[i];
      last = compute(link.step, 0, operand(link.a), operand(link.b), Pack<T, N>{});
      if (!is_half(link.rounding) || i + 1 == chain.count) continue;
      last = each([&](T x) { return from_half(link.rounding, to_half(link.rounding, x)); }, last);
    }
    elements_at<T, N>(map, place, Map::kOutput)
        .store_floats(map.output, map.storage[Map::kOutput], last);
  });
}

}  // namespace

__global__ void chain_float32(MapChain chain) { run_chain<float, kPackSize>(chain); }
__global__ void chain_float64(MapChain chain) { run_chain<double, 1>(chain); }
__global__ void map_float32(Map map) { run<float, kPackSize>(map); }
__global__ void map_float64(Map map) { run<double, 1>(map); }
__global__ void map_int64(Map map) { run<int64_t, 1>(map); }
__global__ void map_costly_float32(Map map) { run<float, 1, true>(map); }
__global__ void map_costly_float64(Map map) { run<double, 1, true>(map); }

}  // namespace pipefit::cuda
