#pragma once

#include <functional>
#include <memory>
#include <string>

namespace pipefit::v1 {

class Layers;

// A model and its loss, without the values of its weights. It never changes, and is cheap to copy.
class Graph {
 public:
  // Calls `build` twice, for training and for evaluation. It must do the same both times.
  Graph(const std::string& name, const std::function<void(Layers&)>& build);

  // A model folder, or a built-in such as "gpt:layers=24".
  explicit Graph(const std::string& model);

 private:
  friend struct Internal;
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

}  // namespace pipefit::v1
