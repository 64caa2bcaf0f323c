#include "runtime/data/text.h"

#include <algorithm>

#include "ir/error.h"
#include "ir/text.h"
#include "runtime/data/elements.h"
#include "runtime/data/file.h"
#include "runtime/data/roles.h"
#include "runtime/data/text_files.h"

namespace pipefit {
namespace {

// The first few files stay open. Any others are opened for each read, to spare descriptors.
constexpr size_t kOpenFiles = 8;
constexpr int64_t kByteValues = 256;
constexpr Bytes kScanBytes = kMiB;

bool is_mask(const Field& field) { return field.fallback == Input::Fallback::kMask; }

class Text : public Dataset {
 public:
  Text(Schema wanted, TextFiles files, const TokenFields& fields)
      : Dataset(std::move(wanted)), files_(std::move(files)), fields_(fields) {
    for (size_t part = 0; part < std::min(kOpenFiles, files_.parts.size()); ++part) {
      open_.emplace_back(files_.parts[part].path, File::Mode::kRead);
    }
    // Reading checks the bytes, and one that does not fit should not wait for its step.
    if (!takes_every_byte()) {
      for (Bytes start = 0; start < files_.size(); start += kScanBytes) {
        bytes_at(start, std::min(kScanBytes, files_.size() - start));
      }
    }
  }

  int64_t size() const override { return (files_.size() - fields_.shifted) / fields_.length; }

  void read(const Draw& draw, const Bindings& /*dims*/, Slots slots) const override {
    if (draw.example < 0 || draw.example >= size()) {
      fail("there is no example {} in {}", draw.example, summary());
    }
    const std::vector<std::byte> bytes =
        bytes_at(draw.example * fields_.length, fields_.length + fields_.shifted);
    for (size_t index = 0; index < slots.size(); ++index) {
      const Field& field = schema().fields[index];
      if (index == fields_.inputs || index == fields_.labels) {
        const size_t first = index == fields_.labels && fields_.shifted ? 1 : 0;
        fill_elements(field.dtype, slots[index],
                      [&](size_t at) { return std::to_integer<int64_t>(bytes.at(first + at)); });
      } else {
        fill_with(field.dtype, slots[index], is_mask(field) ? 1 : field.padding);
      }
    }
  }

  std::string summary() const override {
    std::string text = fmt::format("{} of text in {}, {} of {}", format_bytes(files_.size()),
                                   counted(std::ssize(files_.parts), "file"),
                                   counted(size(), "example"), counted(fields_.length, "byte"));
    if (files_.skipped > 0) {
      text += fmt::format(" ({} skipped as hidden, binary or empty)", format_count(files_.skipped));
    }
    return text;
  }

 private:
  using Part = TextFiles::Part;

  bool takes_every_byte() const {
    return fields_.vocabulary <= 0 || fields_.vocabulary >= kByteValues;
  }

  std::vector<std::byte> bytes_at(Bytes start, Bytes count) const {
    std::vector<std::byte> bytes(count);
    size_t index =
        std::ranges::upper_bound(files_.parts, start, {}, &Part::start) - files_.parts.begin() - 1;
    for (Bytes done = 0; done < count; ++index) {
      const Part& part = files_.parts[index];
      const Bytes offset = start + done - part.start;
      const auto piece = std::span(bytes).subspan(done, std::min(count - done, part.size - offset));
      if (index < open_.size()) {
        read_part(open_[index], part, offset, piece);
      } else {
        read_part(File(part.path, File::Mode::kRead), part, offset, piece);
      }
      done += std::ssize(piece);
    }
    return bytes;
  }

  void read_part(const File& file, const Part& part, Bytes offset, std::span<std::byte> out) const {
    if (const Bytes now = file.size(); now < part.size) {
      fail("the data file '{}' shrank from {} to {} bytes during the run", part.path, part.size,
           now);
    }
    file.read(offset, out);
    if (takes_every_byte()) return;
    const auto unknown = std::ranges::find_if(
        out, [&](std::byte byte) { return std::to_integer<int>(byte) >= fields_.vocabulary; });
    if (unknown != out.end()) {
      reject(
          "'{}' has the byte {} at offset {}, but the model's vocabulary is {}. Each byte is a "
          "token: give the model vocab={}.",
          part.path, std::to_integer<int>(*unknown), offset + (unknown - out.begin()),
          fields_.vocabulary, kByteValues);
    }
  }

  TextFiles files_;
  TokenFields fields_;
  std::vector<File> open_;
};

}  // namespace

bool takes_text(const Schema& schema) {
  const std::optional<TokenFields> tokens = find_token_fields(schema);
  for (size_t index = 0; tokens && index < schema.fields.size(); ++index) {
    const Field& field = schema.fields[index];
    if (index != tokens->inputs && index != tokens->labels && field.needed && !is_mask(field)) {
      return false;
    }
  }
  return tokens.has_value();
}

std::unique_ptr<Dataset> open_text(const std::string& path, Schema schema) {
  const std::optional<TokenFields> tokens = find_token_fields(schema);
  if (!tokens || !takes_text(schema)) {
    reject(
        "this model does not take text: its inputs are ({}), and text gives int64 input_ids and "
        "labels of one length. Give {}JSON Lines or safetensors with those names. --data synthetic "
        "works with any model.",
        schema.text(), find_classifier_fields(schema) ? "folders of images, IDX files, or " : "");
  }
  TextFiles files = find_text_files(path);
  const int64_t longest = files.size() - tokens->shifted;
  if (longest < tokens->length) {
    const auto dimension = schema.dimension_of(schema.fields[tokens->inputs].shape[0]);
    const std::string shorten =
        dimension && longest > 0
            ? fmt::format(", or shorten it with --dim {}={}", *dimension, longest)
            : "";
    reject("the data '{}' has {} of text, but one example needs {}. Give more text{}.", path,
           counted(files.size(), "byte"), counted(tokens->length + tokens->shifted, "byte"),
           shorten);
  }
  return std::make_unique<Text>(std::move(schema), std::move(files), *tokens);
}

}  // namespace pipefit
