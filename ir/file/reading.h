#pragma once

// The parts of parse_graph(). All throw InputError with the place in the file.

#include <map>
#include <span>
#include <string>
#include <unordered_map>

#include "ir/error.h"
#include "ir/file/json.h"
#include "ir/file/words.h"
#include "ir/model.h"

namespace pipefit::reading {

using json::Field;

// Calls `function`, and blames the field for what it throws.
template <class Function>
auto at(const Field& field, const Function& function) {
  try {
    return function();
  } catch (const Error& error) {
    field.refuse(error.what());
  }
}

// The place of the field's text among `all`.
size_t word_in(const Field& field, std::span<const words::Word> all);

// Sizes in the dimensions that a file declares. Those that pass are cheap to compute with.
class Sizes {
 public:
  explicit Sizes(const std::vector<Dimension>& dimensions);

  Dim size(const Field& field);
  Shape shape(const Field& field);

  // Throws InputError, without a place, if no tensor could have this type.
  void check(const TensorType& type) const;

  // One example, with each dimension at its default.
  const Bindings& usual() const { return usual_; }

 private:
  Bindings usual_;
  std::unordered_map<std::string, Dim> known_;
};

// The model so far, and the names by which nodes refer to its inputs and weights.
struct Reader {
  Model& model;
  Sizes sizes;
  std::unordered_map<std::string, ValueId> sources;
};

std::vector<Dimension> read_dimensions(const Field& file);
void read_conditions(const Field& file, Reader& reader);
void read_inputs(const Field& file, Reader& reader);
void read_weights(const Field& file, Reader& reader);

void read_training(const Field& graph, Reader& reader);
void read_evaluation(const Field& graph, Reader& reader);

// Throws InputError, without a place, for attributes that kernels read and shape rules do not.
void check_kernel_attributes(const Graph& graph, const Node& node);

}  // namespace pipefit::reading
