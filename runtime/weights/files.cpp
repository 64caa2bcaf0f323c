#include "runtime/weights/files.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "ir/error.h"
#include "ir/text.h"

namespace pipefit {
namespace {

using Place = WeightFiles::Place;
using Places = std::map<std::string, Place>;

constexpr size_t kFaultsShown = 20;
constexpr int64_t kElementsCompared = 512;

std::vector<std::string> names_of(const Graph& graph, const Weight& weight) {
  std::vector<std::string> names{graph.value(weight.value).name};
  names.insert(names.end(), weight.aliases.begin(), weight.aliases.end());
  return names;
}

// Hugging Face checkpoints may lack the outermost module: "wte.weight" for
// "transformer.wte.weight".
std::string missing_prefix(const Places& stored, const Graph& graph,
                           const std::vector<Weight>& weights) {
  std::string prefix;
  for (const Weight& weight : weights) {
    for (const std::string& name : names_of(graph, weight)) {
      if (stored.contains(name)) return "";
      const size_t rest = name.find('.') + 1;
      if (prefix.empty() && stored.contains(name.substr(rest))) prefix = name.substr(0, rest);
    }
  }
  return prefix;
}

// A float and an integer never stand for each other: the integers may be quantised weights.
bool can_stand_for(const FileTensor& tensor, const TensorType& type) {
  return tensor.kind != FileTensor::Kind::kUnreadable &&
         (tensor.kind == FileTensor::Kind::kFloat) == is_float(type.dtype) &&
         tensor.shape == evaluate(type.shape, {});
}

// Weights are compared by their starts alone, since every rank asks. That tells two weights that
// were trained apart.
std::string start_of(const Place& place) {
  const int64_t count = std::min(element_count(place.tensor->shape), kElementsCompared);
  std::string bytes(count * size_of(DType::kFloat32), '\0');
  place.file->read(*place.tensor, 0, DType::kFloat32, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

// `copies` are what the files hold under the weight's names. Empty if they will do.
std::string fault_of(const Value& weight, const std::vector<Place>& copies) {
  if (copies.empty()) return weight.name + " is missing";
  for (const Place& copy : copies) {
    if (!can_stand_for(*copy.tensor, weight.type)) {
      return fmt::format("{} is {}, but the model's is {}", copy.tensor->name, copy.tensor->text(),
                         weight.type.text());
    }
    if (&copy != &copies.front() && start_of(copies.front()) != start_of(copy)) {
      return fmt::format("{} and {} differ, but the model ties them", copies.front().tensor->name,
                         copy.tensor->name);
    }
  }
  return "";
}

[[noreturn]] void reject_faults(const std::string& path, std::vector<std::string> faults,
                                const std::vector<std::string>& unused) {
  const size_t count = faults.size();
  if (count > kFaultsShown) {
    faults.resize(kFaultsShown);
    faults.push_back(fmt::format("and {} more", format_count(count - kFaultsShown)));
  }
  if (!unused.empty()) {
    faults.push_back(fmt::format("It also holds {} that the model lacks, such as {}.",
                                 counted(std::ssize(unused), "tensor"), unused.front()));
  }
  reject("'{}' does not hold this model's weights ({}):\n       {}", path, counted(count, "fault"),
         fmt::join(faults, "\n       "));
}

}  // namespace

Places WeightFiles::open(const std::string& path) {
  Places stored;
  if (!path.ends_with(".json")) {
    const SafetensorsReader& file = files_.emplace_back(path);
    for (const auto& [name, tensor] : file.tensors()) stored[name] = {&file, &tensor};
    return stored;
  }
  std::map<std::string, const SafetensorsReader*> shards;
  for (const auto& [name, shard_path] : read_shard_index(path)) {
    const SafetensorsReader*& shard = shards[shard_path];
    if (!shard) shard = &files_.emplace_back(shard_path);
    const FileTensor* tensor = shard->find(name);
    if (!tensor) reject("'{}' lacks {}, although '{}' lists it there.", shard_path, name, path);
    stored[name] = {shard, tensor};
  }
  return stored;
}

std::vector<std::string> WeightFiles::add(const std::string& path, const Graph& graph,
                                          const std::vector<Weight>& weights) {
  Places stored = open(path);
  const std::string prefix = missing_prefix(stored, graph, weights);
  std::vector<std::string> faults;
  for (const Weight& weight : weights) {
    std::vector<Place> copies;
    for (const std::string& name : names_of(graph, weight)) {
      if (!name.starts_with(prefix)) continue;
      if (auto entry = stored.extract(name.substr(prefix.size()))) copies.push_back(entry.mapped());
    }
    const Value& value = graph.value(weight.value);
    places_[value.name] = copies.empty() ? Place{} : copies.front();
    if (copies.empty() && weight.increment != 0) continue;  // As PyTorch loads its old files.
    if (std::string fault = fault_of(value, copies); !fault.empty()) {
      faults.push_back(std::move(fault));
    }
  }
  std::vector<std::string> unused;
  for (const auto& entry : stored) unused.push_back(entry.first);
  if (!faults.empty()) reject_faults(path, std::move(faults), unused);
  return unused;
}

bool WeightFiles::read(const StoredWeight& weight, Bytes offset, std::span<std::byte> out) const {
  const auto found = places_.find(weight.name);
  if (found == places_.end()) return false;
  const auto& [file, tensor] = found->second;
  const DType dtype = weight.data.type.dtype;
  if (file) {
    file->read(*tensor, offset / size_of(dtype), dtype, out);
  } else {
    std::ranges::fill(out, std::byte{});
  }
  return true;
}

std::vector<std::string> WeightFiles::paths() const {
  std::vector<std::string> result;
  result.reserve(files_.size());
  for (const SafetensorsReader& file : files_) result.push_back(file.path());
  return result;
}

std::vector<std::string> WeightFiles::class_names() const {
  return files_.empty() ? std::vector<std::string>() : files_.front().class_names();
}

std::string WeightFiles::account() const {
  std::string text;
  for (const auto& [name, place] : places_) {
    if (!place.tensor) continue;
    text += fmt::format("{} {} {}\n", name, place.tensor->code, start_of(place));
  }
  return text;
}

}  // namespace pipefit
