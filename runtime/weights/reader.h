#pragma once

// Reading safetensors files, which may be damaged or hostile.

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/tensor_type.h"
#include "runtime/data/file.h"

namespace pipefit {

// A tensor as a file's header describes it.
struct FileTensor {
  enum class Kind { kFloat, kInteger, kBool, kUnreadable };

  std::string name;
  std::string code;  // The file's name for its type, such as "BF16".
  Kind kind = Kind::kUnreadable;
  Extents shape;
  Bytes offset = 0;  // From the start of the file.
  Bytes size = 0;    // All of it lies within the file.

  std::string text() const;  // "BF16[768, 3072]"
};

class SafetensorsReader {
 public:
  // Reads the header and nothing else. Throws InputError.
  explicit SafetensorsReader(const std::string& path);

  const std::string& path() const { return file_.path(); }
  const std::map<std::string, FileTensor, std::less<>>& tensors() const { return tensors_; }
  const FileTensor* find(std::string_view name) const;                          // Or null.
  const std::vector<std::string>& class_names() const { return class_names_; }  // Or none.

  // Fills `out` with the tensor's elements from number `first` on, converted to `dtype` as by
  // convert(). Several threads may read at once. Throws InputError if the tensor is kUnreadable.
  void read(const FileTensor& tensor, int64_t first, DType dtype, std::span<std::byte> out) const;

 private:
  File file_;
  std::map<std::string, FileTensor, std::less<>> tensors_;
  std::vector<std::string> class_names_;
};

// What a Hugging Face model.safetensors.index.json says: for each tensor, the path of its file,
// which lies beside the index. Throws InputError.
std::map<std::string, std::string> read_shard_index(const std::string& path);

}  // namespace pipefit
