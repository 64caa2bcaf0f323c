#include "launch/session/tensor_batch.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "ir/error.h"
#include "ir/text.h"

namespace pipefit {
namespace {

// One of the model's inputs, beside what the user gave for it.
struct Given {
  const Input& input;
  const Value& value;
  const HostTensor& tensor;
};

[[noreturn]] void reject_shape(const Given& given, std::string_view more = "") {
  reject("{} has the shape {}, but the model takes {}{}.", given.value.name, given.tensor.shape,
         text_of(given.value.type.shape), more);
}

std::vector<Given> pair_up(const Model& model, const HostTensors& tensors) {
  std::vector<Given> all;
  for (const Input& input : model.inputs) {
    const Value& value = model.graph.value(input.value);
    const auto found = tensors.find(value.name);
    if (found == tensors.end()) reject("the batch has no {}.", value.name);
    const Given given{input, value, found->second};
    if (given.tensor.dtype != value.type.dtype) {
      reject("{} is {}, but the model takes {}.", value.name, name_of(given.tensor.dtype),
             name_of(value.type.dtype));
    }
    if (given.tensor.shape.size() != value.type.shape.size()) reject_shape(given);
    all.push_back(given);
  }
  if (all.empty()) reject("{} has no inputs, so it cannot take a batch.", model.name);
  return all;
}

int64_t count_examples(const std::vector<Given>& all) {
  const int64_t examples = all.front().tensor.shape.at(0);
  for (const Given& given : all) {
    if (given.tensor.shape.at(0) == examples) continue;
    reject("{} has {}, but {} has {}. The batch is the first axis of every input.",
           all.front().value.name, counted(examples, "example"), given.value.name,
           given.tensor.shape[0]);
  }
  if (examples == 0) reject("the batch has no examples.");
  return examples;
}

// The size of the dimension at which an axis such as 2 * width has this length, or else its
// largest.
int64_t solve(const Dim& axis, int64_t length, const std::string& name, const Job& job,
              const Bindings& known) {
  const SizeRange range = job.range(name);
  Bindings sizes = job.sizes(1, known);
  for (int64_t& size = sizes[name] = range.least; size < range.most; ++size) {
    if (axis.evaluate(sizes) == length) return size;
  }
  return range.most;
}

// An axis that is just a dimension decides it. Any other does only if there is no such axis.
Bindings dimensions_of(const std::vector<Given>& all, const Job& job) {
  Bindings dims;
  for (const bool plain : {true, false}) {
    for (const Given& given : all) {
      for (size_t axis = 1; axis < given.tensor.shape.size(); ++axis) {
        const Dim& size = given.value.type.shape[axis];
        const int64_t length = given.tensor.shape[axis];
        for (const auto& [name, largest] : job.dims) {
          if (dims.contains(name) || !size.depends_on(name)) continue;
          if (plain && size == Dim::symbol(name)) dims[name] = length;
          if (!plain) dims[name] = solve(size, length, name, job, dims);
        }
      }
    }
  }
  return dims;
}

void check_shape(const Given& given, const Job& job, const Batch& batch) {
  const Shape& shape = given.value.type.shape;
  const Extents expected = evaluate(shape, job.sizes(batch.size, batch.dims));
  if (expected == given.tensor.shape) return;
  std::vector<std::string> sizes;
  for (const auto& [name, size] : batch.dims) {
    if (std::ranges::any_of(shape, [&](const Dim& axis) { return axis.depends_on(name); }))
      sizes.push_back(fmt::format("{} is {}", name, size));
  }
  std::string more =
      sizes.empty() ? "" : fmt::format(", and in this batch {}", fmt::join(sizes, ", "));
  const auto axis = std::ranges::mismatch(expected, given.tensor.shape).in1 - expected.begin();
  more += fmt::format(
      ". In a captured model, axis {0} varies on its own only if dynamic= has \"{1}\": {{{0}: "
      "\"a_new_name\"}}",
      axis, given.value.name);
  reject_shape(given, more);
}

// Calls report(example, value) for the first element that is `wrong`.
template <class T, class Wrong, class Report>
void find_wrong(const HostTensor& tensor, const Wrong& wrong, const Report& report) {
  const std::span values(reinterpret_cast<const T*>(tensor.bytes.data()),
                         tensor.bytes.size() / sizeof(T));
  const auto found = std::ranges::find_if(values, wrong);
  if (found == values.end()) return;
  report((found - values.begin()) / (std::ssize(values) / tensor.shape[0]), *found);
}

// One NaN would spoil every weight. An infinity may be part of a mask.
void check_values(const Given& given) {
  const Input& input = given.input;
  const auto is_nan = [](auto number) { return std::isnan(number); };
  const auto report_nan = [&](int64_t example, double) {
    reject("example {} of the batch is not finite: it has a NaN in {}.", example, given.value.name);
  };
  const auto is_outside = [&](int64_t id) {
    return (id < 0 || id >= input.classes) && id != input.ignored;
  };
  const auto report_id = [&](int64_t example, int64_t id) {
    reject("example {} of the batch has {} in {}, but the model takes 0 to {}{}.", example, id,
           given.value.name, input.classes - 1,
           input.ignored ? fmt::format(", or {} for a place that does not count", *input.ignored)
                         : "");
  };
  const DType dtype = given.tensor.dtype;
  if (dtype == DType::kFloat32) find_wrong<float>(given.tensor, is_nan, report_nan);
  if (dtype == DType::kFloat64) find_wrong<double>(given.tensor, is_nan, report_nan);
  if (dtype == DType::kInt64 && input.classes > 0)
    find_wrong<int64_t>(given.tensor, is_outside, report_id);
}

}  // namespace

Batch batch_of(const Model& model, const Job& job, const HostTensors& tensors) {
  const std::vector<Given> all = pair_up(model, tensors);
  const auto read = [&tensors](const std::string& input, int64_t example,
                               std::span<std::byte> out) {
    std::ranges::copy(tensors.at(input).bytes.subspan(example * out.size(), out.size()),
                      out.begin());
  };
  Batch batch{count_examples(all), read, dimensions_of(all, job)};
  for (const Given& given : all) check_shape(given, job, batch);
  for (const Given& given : all) check_values(given);
  return batch;
}

std::vector<std::string> facts_of(const HostTensors& tensors) {
  std::vector<std::string> facts;
  for (const auto& [name, tensor] : tensors)
    facts.push_back(fmt::format("{} of shape {}", name, tensor.shape));
  for (const auto& [name, tensor] : tensors) {
    const std::string_view bytes(reinterpret_cast<const char*>(tensor.bytes.data()),
                                 tensor.bytes.size());
    facts.push_back(
        fmt::format("{} with the checksum {:016x}", name, std::hash<std::string_view>()(bytes)));
  }
  return facts;
}

}  // namespace pipefit
