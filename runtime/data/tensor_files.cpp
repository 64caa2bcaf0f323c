#include "runtime/data/tensor_files.h"

#include <algorithm>

#include "ir/error.h"
#include "ir/text.h"
#include "runtime/data/record.h"
#include "runtime/weights/reader.h"

namespace pipefit {
namespace {

constexpr size_t kOpenFiles = 8;  // Any others are opened for each read, to spare descriptors.
constexpr int64_t kCheckedElements = int64_t{1} << 28;
constexpr int64_t kScanElements = int64_t{1} << 16;

struct Part {
  std::string path;
  std::shared_ptr<const SafetensorsReader> reader;
  std::vector<std::optional<FileTensor>> tensors;  // By field.
  int64_t first = 0, size = 0;                     // Its examples.
  Bindings dims;
};

// Examples [first, first + count) of a tensor, as one item with the shape of one.
Item read_item(const SafetensorsReader& reader, const FileTensor& tensor, const Field& field,
               int64_t first, int64_t count) {
  Item item{{tensor.shape.begin() + 1, tensor.shape.end()}};
  const int64_t each = element_count(item.shape);
  const auto append_all = [&](auto zero, DType dtype) {
    std::vector<decltype(zero)> values(count * each);
    reader.read(tensor, first * each, dtype, std::as_writable_bytes(std::span(values)));
    size_t at = 0;
    try {
      for (; at < values.size(); ++at) item.append(field, values[at]);
    } catch (const InputError& error) {
      reject("{}, example {}: {}", reader.path(), first + at / each, error.what());
    }
  };
  if (tensor.kind == FileTensor::Kind::kFloat) {
    append_all(double{}, DType::kFloat64);
  } else {
    append_all(int64_t{}, DType::kInt64);
  }
  return item;
}

class TensorFiles : public Dataset {
 public:
  TensorFiles(const std::vector<std::string>& paths, Schema wanted) : Dataset(std::move(wanted)) {
    int64_t budget = kCheckedElements;
    for (const std::string& path : paths) {
      Part part = open_part(path);
      if (part.size == 0) continue;
      Record record = record_of(part, 0, {});
      part.dims = complete(part, record);
      check_ids(part, budget);
      part.first = size_;
      size_ += part.size;
      if (parts_.size() >= kOpenFiles) part.reader.reset();
      parts_.push_back(std::move(part));
    }
    if (size_ == 0) reject("the data '{}' is empty: it has no examples", paths.front());
  }

  int64_t size() const override { return size_; }
  Bindings dims(int64_t example) const override { return part_of(example).dims; }

  void read(const Draw& draw, const Bindings& dims, Slots slots) const override {
    const Part& part = part_of(draw.example);
    Record record = record_of(part, draw.example - part.first, slots);
    complete(part, record);
    fill_slots(record, schema(), dims, slots);
  }

  std::string summary() const override {
    return fmt::format("{} in {}", counted(size_, "example"),
                       counted(std::ssize(parts_), "safetensors file"));
  }

 private:
  Part open_part(const std::string& path) const {
    Part part{path, std::make_shared<SafetensorsReader>(path)};
    const FileTensor* before = nullptr;
    for (const Field& field : schema().fields) {
      const FileTensor* tensor = part.reader->find(field.name);
      if (const std::string_view name = other_name(field, schema()); !tensor && !name.empty()) {
        tensor = part.reader->find(name);
      }
      part.tensors.push_back(tensor ? std::optional(*tensor) : std::nullopt);
      if (!tensor) continue;
      if (tensor->shape.empty()) {
        reject("{}: '{}' is one number, but its first axis must be the examples.", path,
               tensor->name);
      }
      if (before && before->shape[0] != tensor->shape[0]) {
        reject("{}: '{}' has {}, but '{}' has {}. The first axis must be the examples.", path,
               before->name, counted(before->shape[0], "example"), tensor->name, tensor->shape[0]);
      }
      before = tensor;
    }
    if (!before) {
      const auto& all = part.reader->tensors();
      reject("{}: it has {}{}, but none is named as an input of the model ({}).", path,
             counted(std::ssize(all), "tensor"),
             all.empty() ? "" : fmt::format(", such as '{}'", all.begin()->first), schema().text());
    }
    part.size = before->shape[0];
    return part;
  }

  void check_ids(const Part& part, int64_t& budget) const {
    for (size_t index = 0; index < part.tensors.size(); ++index) {
      const Field& field = schema().fields[index];
      if (!part.tensors[index] || is_float(field.dtype)) continue;
      const FileTensor& tensor = *part.tensors[index];
      const int64_t each = element_count(tensor.shape) / part.size;
      const int64_t stride = ceil_div(kScanElements, each);
      for (int64_t first = 0; first < part.size && budget > 0; first += stride) {
        const int64_t count = std::min(stride, part.size - first);
        read_item(*part.reader, tensor, field, first, count);
        budget -= count * each;
      }
    }
  }

  // No item is made from the values of floats other than a mask, so those that no slot wants
  // have only their shape.
  Record record_of(const Part& part, int64_t example, Slots slots) const {
    const auto reader = part.reader ? part.reader : std::make_shared<SafetensorsReader>(part.path);
    Record record(part.tensors.size());
    for (size_t index = 0; index < record.size(); ++index) {
      if (!part.tensors[index]) continue;
      const Field& field = schema().fields[index];
      const bool wanted = !is_float(field.dtype) || field.fallback == Input::Fallback::kMask ||
                          (!slots.empty() && !slots[index].empty());
      record[index] = read_item(*reader, *part.tensors[index], field, example, wanted ? 1 : 0);
    }
    return record;
  }

  Bindings complete(const Part& part, Record& record) const {
    try {
      return complete_record(record, schema());
    } catch (const InputError& error) {
      reject("{}: {}", part.path, error.what());
    }
  }

  const Part& part_of(int64_t example) const {
    if (example < 0 || example >= size_) fail("there is no example {} in {}", example, summary());
    return *(std::ranges::upper_bound(parts_, example, {}, &Part::first) - 1);
  }

  std::vector<Part> parts_;
  int64_t size_ = 0;
};

}  // namespace

bool is_safetensors(std::string_view leading_bytes) {
  // The header's length, in 64 bits of which the upper half is zero, and its first character.
  return leading_bytes.size() > 8 && leading_bytes.substr(4, 5) == std::string_view("\0\0\0\0{", 5);
}

std::unique_ptr<Dataset> open_tensor_files(const std::vector<std::string>& paths, Schema schema) {
  return std::make_unique<TensorFiles>(paths, std::move(schema));
}

}  // namespace pipefit
