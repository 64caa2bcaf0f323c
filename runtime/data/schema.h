#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/job.h"
#include "ir/model.h"

namespace pipefit {

// One of a model's inputs, as a dataset must give it. See Input.
struct Field {
  std::string name;
  DType dtype = DType::kFloat32;
  Shape shape;  // Of one example.
  int64_t classes = 0;
  std::optional<int64_t> ignored;
  int64_t padding = 0;
  Input::Fallback fallback = Input::Fallback::kNothing;
  size_t source = 0;   // With a fallback: a place in the schema's fields.
  bool needed = true;  // Data may lack an input that the model never reads.

  Bytes bytes(const Bindings& dims) const { return TensorType{dtype, shape}.bytes(dims); }
  bool admits(int64_t id) const {
    return classes <= 0 || (id >= 0 && id < classes) || id == ignored;
  }
};

// What a model and a job ask of data.
struct Schema {
  struct Extent {
    SizeRange range;
    int64_t limit = 0;  // The most that --dim could make it.
  };

  std::vector<Field> fields;
  std::map<std::string, Extent, std::less<>> dimensions;
  std::vector<Condition> conditions;  // Those that are about these dimensions alone.

  std::optional<size_t> find(std::string_view name) const;
  Bindings largest() const;

  // The sizes of a step whose examples need at least `needed`: the least that the ranges and the
  // model's conditions allow. A dimension that is left out has its largest size.
  Bindings step_dims(const Bindings& needed) const;

  // The one dimension that `size` depends on, if there is just one.
  std::optional<std::string> dimension_of(const Dim& size) const;

  std::string text() const;  // "input_ids int64[sequence], labels int64[sequence]"
};

// The least size of the dimension `name` at which `axis`, which grows with it, reaches `extent`.
int64_t size_for(const Dim& axis, const std::string& name, int64_t extent);

Schema schema_of(const Model& model, const Job& job);

}  // namespace pipefit
