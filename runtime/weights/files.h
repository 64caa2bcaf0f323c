#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "ir/model.h"
#include "runtime/weights/reader.h"
#include "runtime/weights/source.h"

namespace pipefit {

// A model's weights in safetensors files. Adding a file reads little more than its header.
class WeightFiles : public WeightSource {
 public:
  // Takes these of the model's weights from `path`: one file, or a *.json index of several. A tied
  // weight may be there under any of its names. Throws InputError, with all faults, unless each is
  // there in its shape. Returns the names of the tensors that are left over.
  std::vector<std::string> add(const std::string& path, const Graph& graph,
                               const std::vector<Weight>& weights);

  bool read(const StoredWeight& weight, Bytes offset, std::span<std::byte> out) const override;

  std::vector<std::string> paths() const;

  // By label, if the weights were trained on classes with names.
  std::vector<std::string> class_names() const;

  // The same on two hosts if their files hold the same tensors. It reads the start of each.
  std::string account() const;

  struct Place {
    const SafetensorsReader* file = nullptr;  // Null for a counter that starts at 0.
    const FileTensor* tensor = nullptr;
  };

 private:
  std::map<std::string, Place> open(const std::string& path);

  std::deque<SafetensorsReader> files_;
  std::map<std::string, Place> places_;  // By the weight's own name.
};

}  // namespace pipefit
