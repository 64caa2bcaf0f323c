#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/tensor_type.h"

namespace pipefit {

inline constexpr const char* kMetadataKey = "__metadata__";
inline constexpr Bytes kLargestHeader = 100'000'000;  // What safetensors' readers accept.

// In a file's metadata, under "pipefit_format".
inline constexpr int kWeightsFormatVersion = 1;

// In the metadata: the names of a classifier's classes by label, as a JSON list.
inline constexpr const char* kClassNamesKey = "pipefit_classes";

struct SavedTensor {
  std::string name;
  TensorType type;                   // Of a fixed size.
  std::vector<std::string> aliases;  // The other names of a tied weight, which is stored once.
};

// Where everything lies in a safetensors file.
struct WeightsLayout {
  struct Place {
    Bytes offset = 0;  // From the start of the file.
    Bytes size = 0;
  };

  std::string header;  // All that comes before the first tensor.
  std::map<std::string, Place, std::less<>> places;
  Bytes size = 0;
};

// Depends on the tensors but not on their order, so each rank can compute it, and the file shows no
// trace of the plan. Aliases go into the metadata as safetensors.torch.save_model puts them there.
WeightsLayout lay_out_weights(std::vector<SavedTensor> tensors,
                              std::map<std::string, std::string> metadata = {});

// Empty if there are no names, or if one is not UTF-8, which the format cannot hold.
std::map<std::string, std::string> metadata_of_classes(const std::vector<std::string>& names);

}  // namespace pipefit
