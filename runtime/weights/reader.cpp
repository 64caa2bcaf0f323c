#include "runtime/weights/reader.h"

#include <fmt/ranges.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "ir/error.h"
#include "runtime/weights/encoding.h"
#include "runtime/weights/layout.h"

namespace pipefit {
namespace {

using Json = nlohmann::json;

constexpr Bytes kLengthBytes = sizeof(uint64_t);
constexpr int64_t kMostJsonParts = 8'000'000;  // Enough for a million tensors.
constexpr size_t kMostAxes = 64;
constexpr Bytes kConversionBytes = 32 * kKiB;

File open_file(const std::string& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    reject("'{}' is {}.", path, S_ISDIR(status.st_mode) ? "a folder, not a file" : "not a file");
  }
  try {
    return {path, File::Mode::kRead};
  } catch (const Error& error) {
    reject("{}.", error.what());
  }
}

std::string read_text(const File& file, Bytes offset, Bytes size) {
  std::string text(size, '\0');
  file.read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

// Null unless it is JSON. A parsed part takes some 50 times the memory of its one
// character, so their number has a limit of its own.
Json parse_json(const std::string& text) {
  const auto starts_part = [](char letter) {
    return letter == '[' || letter == '{' || letter == ',';
  };
  if (std::ranges::count_if(text, starts_part) > kMostJsonParts) return {};
  Json json = Json::parse(text, nullptr, false);
  return json.is_discarded() ? Json() : std::move(json);
}

[[noreturn]] void reject_cut_short(const File& file) {
  reject("'{}' is cut short: it ends after {} bytes. Copy or download it again.", file.path(),
         format_count(file.size()));
}

// For a file that does not start as safetensors do.
[[noreturn]] void reject_format(const File& file, std::string_view start) {
  if (start.starts_with("version https://git-lfs")) {
    reject("'{}' is only a Git LFS pointer. Get the real file with `git lfs pull`.", file.path());
  }
  const bool is_pickle = start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;
  if (is_pickle || start.starts_with("PK\x03\x04")) {
    reject(
        "'{}' is a pickle or a zip archive, as torch.save writes them, and not safetensors. Load "
        "it in PyTorch, and save it with safetensors.torch.save_file.",
        file.path());
  }
  if (std::ssize(start) <= kLengthBytes) reject_cut_short(file);
  reject("'{}' is not a safetensors file.", file.path());
}

std::string read_header(const File& file) {
  const std::string start = read_text(file, 0, std::min<Bytes>(file.size(), 64));
  if (std::ssize(start) <= kLengthBytes || start[kLengthBytes] != '{') reject_format(file, start);
  uint64_t length = 0;
  std::memcpy(&length, start.data(), kLengthBytes);
  if (std::cmp_greater(length, kLargestHeader)) reject_format(file, start);
  if (std::cmp_greater(length, file.size() - kLengthBytes)) reject_cut_short(file);
  return read_text(file, kLengthBytes, static_cast<Bytes>(length));
}

std::optional<Extents> sizes_at(const Json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() || list->size() > kMostAxes) return std::nullopt;
  Extents sizes;
  for (const Json& size : *list) {
    if (!size.is_number_unsigned() || !std::in_range<int64_t>(size.get<uint64_t>())) {
      return std::nullopt;
    }
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

// -1 if any of the axes multiply to more than can be counted, even beside an axis of size 0.
Bytes bytes_of(const Extents& shape, Bytes element) {
  for (const int64_t size : shape) {
    if (__builtin_mul_overflow(element, std::max<int64_t>(size, 1), &element)) return -1;
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : element;
}

FileTensor parse_tensor(const File& file, const std::string& name, const Json& entry,
                        Bytes data_start, Bytes data_size) {
  const auto damaged = [&](std::string_view fault) {
    reject("'{}' is damaged: the tensor '{}' {}.", file.path(), name, fault);
  };
  const auto code = entry.find("dtype");
  const std::optional<Extents> shape = sizes_at(entry, "shape");
  const Extents ends = sizes_at(entry, "data_offsets").value_or(Extents());
  if (code == entry.end() || !code->is_string()) damaged("has no dtype");
  if (!shape || bytes_of(*shape, 1) < 0) damaged("has no valid shape");
  if (ends.size() != 2 || ends[0] > ends[1]) damaged("has no valid data_offsets");

  FileTensor tensor{.name = name,
                    .code = code->get<std::string>(),
                    .shape = shape.value_or(Extents()),
                    .size = ends[1] - ends[0]};
  if (const Encoding* encoding = find_encoding(tensor.code)) {
    tensor.kind = encoding->kind;
    if (bytes_of(tensor.shape, encoding->size) != tensor.size) {
      damaged(fmt::format("is {}, but has {} bytes", tensor.text(), tensor.size));
    }
  }
  if (ends[1] > data_size) reject_cut_short(file);
  tensor.offset = data_start + ends[0];
  return tensor;
}

std::vector<std::string> parse_class_names(const File& file, const Json& metadata) {
  const auto text = metadata.find(kClassNamesKey);
  if (text == metadata.end()) return {};
  const Json names = text->is_string() ? parse_json(text->get<std::string>()) : Json();
  if (!names.is_array() || !std::ranges::all_of(names, &Json::is_string)) {
    reject("'{}' is damaged: its {} is not a list of names in JSON.", file.path(), kClassNamesKey);
  }
  return names.get<std::vector<std::string>>();
}

}  // namespace

std::string FileTensor::text() const { return fmt::format("{}{}", code, shape); }

SafetensorsReader::SafetensorsReader(const std::string& path) : file_(open_file(path)) {
  const std::string text = read_header(file_);
  const Json header = parse_json(text);
  if (!header.is_object())
    reject("'{}' is damaged: its header is not a list of tensors in JSON.", path);
  const Bytes data_start = kLengthBytes + std::ssize(text);
  const Bytes data_size = file_.size() - data_start;
  for (const auto& [name, entry] : header.items()) {
    if (name == kMetadataKey) {
      class_names_ = parse_class_names(file_, entry);
    } else {
      tensors_.emplace(name, parse_tensor(file_, name, entry, data_start, data_size));
    }
  }
}

const FileTensor* SafetensorsReader::find(std::string_view name) const {
  const auto found = tensors_.find(name);
  return found == tensors_.end() ? nullptr : &found->second;
}

void SafetensorsReader::read(const FileTensor& tensor, int64_t first, DType dtype,
                             std::span<std::byte> out) const {
  const Encoding* encoding = find_encoding(tensor.code);
  if (!encoding) {
    reject("'{}' holds '{}' as {}, which cannot be read. Save it as F32, F16 or BF16.", path(),
           tensor.name, tensor.code);
  }
  const Bytes element = size_of(dtype);
  const int64_t count = std::ssize(out) / element;
  if (first < 0 || first > tensor.size / encoding->size - count ||
      count * element != std::ssize(out)) {
    fail("cannot read {} bytes of {} from element {} of '{}' in '{}': it is {}", out.size(),
         name_of(dtype), first, tensor.name, path(), tensor.text());
  }
  const Bytes start = tensor.offset + first * encoding->size;
  if (encoding->is_native(dtype)) {
    file_.read(start, out);
    return;
  }
  std::array<std::byte, kConversionBytes> raw;
  for (int64_t done = 0; done < count;) {
    const int64_t now = std::min(count - done, kConversionBytes / encoding->size);
    file_.read(start + done * encoding->size, std::span(raw).first(now * encoding->size));
    encoding->decode(raw.data(), dtype, out.subspan(done * element, now * element));
    done += now;
  }
}

std::map<std::string, std::string> read_shard_index(const std::string& path) {
  const File file = open_file(path);
  const Json index =
      file.size() > kLargestHeader ? Json() : parse_json(read_text(file, 0, file.size()));
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object()) {
    reject("'{}' is not an index of safetensors files: it has no weight_map in JSON.", path);
  }
  const std::string folder = path.substr(0, path.rfind('/') + 1);
  std::map<std::string, std::string> paths;
  for (const auto& [name, shard] : map->items()) {
    const std::string file_name = shard.is_string() ? shard.get<std::string>() : "";
    if (file_name.empty() || file_name.find('/') != std::string::npos) {
      reject("'{}' does not name a file in its own folder for '{}'.", path, name);
    }
    paths.emplace(name, folder + file_name);
  }
  return paths;
}

}  // namespace pipefit
