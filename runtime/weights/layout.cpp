#include "runtime/weights/layout.h"

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>

#include "ir/error.h"

namespace pipefit {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors is little-endian");

std::string_view code_of(DType dtype) {
  switch (dtype) {
    case DType::kFloat32:
      return "F32";
    case DType::kFloat64:
      return "F64";
    case DType::kInt64:
      return "I64";
    case DType::kBool:
      return "BOOL";
    case DType::kBFloat16:
      return "BF16";
    case DType::kFloat16:
      return "F16";
  }
  fail("safetensors has no type for {}", name_of(dtype));
}

// The length of the JSON, then the JSON, padded with spaces so that the data is aligned.
std::string encode(const nlohmann::json& index) {
  std::string json;
  try {
    json = index.dump();
  } catch (const nlohmann::json::type_error& error) {
    reject("cannot save the weights: names and metadata must be UTF-8 ({})", error.what());
  }
  const Bytes length = round_up(std::ssize(json), sizeof(Bytes));
  if (length > kLargestHeader) {
    reject("cannot save the weights: their names take {}, and safetensors allows {}",
           format_bytes(length), format_bytes(kLargestHeader));
  }
  json.resize(length, ' ');
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + json;
}

[[noreturn]] void reject_name(std::string_view name) {
  reject("cannot save the weights: the name '{}' is reserved or used twice", name);
}

}  // namespace

WeightsLayout lay_out_weights(std::vector<SavedTensor> tensors,
                              std::map<std::string, std::string> metadata) {
  // The format allows no gaps, so only putting wide elements first keeps every tensor aligned.
  std::ranges::sort(tensors, {}, [](const SavedTensor& tensor) {
    return std::pair(-size_of(tensor.type.dtype), std::string_view(tensor.name));
  });

  WeightsLayout layout;
  nlohmann::json index;
  for (const SavedTensor& tensor : tensors) {
    const WeightsLayout::Place place{layout.size, tensor.type.bytes({})};
    if (tensor.name == kMetadataKey || !layout.places.emplace(tensor.name, place).second) {
      reject_name(tensor.name);
    }
    layout.size = checked_add(layout.size, place.size);
    index[tensor.name] = {{"dtype", code_of(tensor.type.dtype)},
                          {"shape", evaluate(tensor.type.shape, {})},
                          {"data_offsets", {place.offset, layout.size}}};
  }

  metadata["format"] = "pt";
  metadata["pipefit_format"] = std::to_string(kWeightsFormatVersion);
  for (const SavedTensor& tensor : tensors) {
    for (const std::string& alias : tensor.aliases) {
      if (layout.places.contains(alias) || !metadata.emplace(alias, tensor.name).second) {
        reject_name(alias);
      }
    }
  }
  index[kMetadataKey] = metadata;

  layout.header = encode(index);
  layout.size = checked_add(layout.size, std::ssize(layout.header));
  for (auto& [name, place] : layout.places) place.offset += std::ssize(layout.header);
  return layout;
}

std::map<std::string, std::string> metadata_of_classes(const std::vector<std::string>& names) {
  if (names.empty()) return {};
  try {
    return {{kClassNamesKey, nlohmann::json(names).dump()}};
  } catch (const nlohmann::json::type_error&) {
    return {};
  }
}

}  // namespace pipefit
