#pragma once

// What a graph of cuDNN's operations computes.

#include <cudnn.h>

#include <cstring>
#include <map>
#include <vector>

namespace pipefit::emulator {

// A descriptor of cuDNN's back end. Those that are set as its attributes are copied into it.
struct Descriptor {
  cudnnBackendDescriptorType_t type{};
  bool is_final = false;
  std::map<cudnnBackendAttributeName_t, std::vector<std::byte>> values;
  std::map<cudnnBackendAttributeName_t, std::vector<Descriptor>> parts;

  // These throw std::out_of_range for an attribute that is not set.
  template <class T>
  std::vector<T> all(cudnnBackendAttributeName_t name) const {
    const std::vector<std::byte>& bytes = values.at(name);
    std::vector<T> elements(bytes.size() / sizeof(T));
    std::memcpy(static_cast<void*>(elements.data()), bytes.data(), bytes.size());
    return elements;
  }
  template <class T>
  T one(cudnnBackendAttributeName_t name) const {
    return all<T>(name).at(0);
  }
  const Descriptor& part(cudnnBackendAttributeName_t name) const { return parts.at(name).at(0); }
};

// By the tensors' ids.
struct GraphArguments {
  std::map<int64_t, void*> addresses;
  std::map<int64_t, float> scalars;
};

// The operations' tensors, with repeats.
std::vector<Descriptor> tensors_of(const std::vector<Descriptor>& operations);

// For queued work only. The operations must come after those that they read.
void run_operations(const std::vector<Descriptor>& operations, const GraphArguments& arguments);

}  // namespace pipefit::emulator
