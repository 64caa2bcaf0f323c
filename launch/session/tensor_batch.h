#pragma once

// A batch that is in memory already, as one dense tensor for each input.

#include <map>

#include "ir/model.h"
#include "launch/trainer.h"

namespace pipefit {

// Row-major, in memory that the caller keeps.
struct HostTensor {
  DType dtype = DType::kFloat32;
  Extents shape;
  std::span<const std::byte> bytes;
};

using HostTensors = std::map<std::string, HostTensor>;

// All the examples of `tensors`, which must outlive the result, and the dimensions that their
// shapes give. Throws InputError unless they are the model's inputs, agree in their sizes and hold
// no NaN and no id outside its classes. Whether the job covers the sizes is for SizeRules to say.
Batch batch_of(const Model& model, const Job& job, const HostTensors& tensors);

// The shapes, and then a checksum of each input's values.
std::vector<std::string> facts_of(const HostTensors& tensors);

}  // namespace pipefit
