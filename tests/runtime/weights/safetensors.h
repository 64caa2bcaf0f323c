#pragma once

#include <string>
#include <vector>

namespace pipefit {

template <class T>
std::string bytes_from(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

// A file's contents, from a header that need not be true.
inline std::string safetensors(const std::string& header, const std::string& data = "") {
  return bytes_from<uint64_t>({header.size()}) + header + data;
}

struct RawTensor {
  std::string name, dtype, shape, data;
};

inline std::string safetensors_of(const std::vector<RawTensor>& tensors) {
  std::string header = R"({"__metadata__":{"format":"pt"})", data;
  for (const RawTensor& tensor : tensors) {
    header += ",\"" + tensor.name + R"(":{"dtype":")" + tensor.dtype + R"(","shape":)" +
              tensor.shape + R"(,"data_offsets":[)" + std::to_string(data.size()) + "," +
              std::to_string(data.size() + tensor.data.size()) + "]}";
    data += tensor.data;
  }
  return safetensors(header + "}", data);
}

}  // namespace pipefit
