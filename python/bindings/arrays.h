#pragma once

// Tensors of any library, by DLPack. The package makes them dense and of the model's types first.

#include <nanobind/ndarray.h>

#include <span>

namespace pipefit {

using Array = nanobind::ndarray<nanobind::ro, nanobind::c_contig, nanobind::device::cpu>;
using WritableArray = nanobind::ndarray<nanobind::c_contig, nanobind::device::cpu>;

inline std::span<const std::byte> bytes_of(const Array& array) {
  return {static_cast<const std::byte*>(array.data()), array.nbytes()};
}

inline std::span<std::byte> bytes_of(const WritableArray& array) {
  return {static_cast<std::byte*>(array.data()), array.nbytes()};
}

}  // namespace pipefit
