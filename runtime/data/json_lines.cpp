#include "runtime/data/json_lines.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <deque>
#include <mutex>

#include "ir/error.h"
#include "ir/text.h"
#include "runtime/data/gzip.h"
#include "runtime/data/json_record.h"
#include "runtime/data/parallel.h"

namespace pipefit {
namespace {

constexpr size_t kOpenFiles = 8;  // Any others are opened for each read, to spare descriptors.
constexpr size_t kKeysShown = 4;
constexpr Bytes kScanBytes = kMiB;
constexpr Bytes kSampleBytes = 64 * kKiB;
constexpr Bytes kLongestLine = 256 * kMiB;
constexpr int64_t kRecordsForAThread = 4096;
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
constexpr std::string_view kBlank = " \t\r\n";

std::string text_at(const File& file, Bytes start, Bytes end) {
  std::string text(end - start, '\0');
  file.read(start, std::as_writable_bytes(std::span(text)));
  return text;
}

struct Part {
  std::string path;
  std::optional<File> file;
  Bytes size = 0;
  char line_end = '\n';
  int64_t first = 0;  // The number of its first record.

  std::string text(Bytes start, Bytes end) const {
    return file ? text_at(*file, start, end) : text_at(File(path, File::Mode::kRead), start, end);
  }

  int64_t line_at(Bytes offset) const {
    int64_t line = 1;
    for (Bytes start = 0; start < offset; start += kScanBytes) {
      line += std::ranges::count(text(start, std::min(start + kScanBytes, offset)), line_end);
    }
    return line;
  }
};

class JsonLines : public Dataset {
 public:
  JsonLines(const std::vector<std::string>& paths, Schema wanted, Bytes checked)
      : Dataset(std::move(wanted)) {
    int64_t records_to_check = 0;
    for (const std::string& path : paths) {
      const Part& part = add_part(path);
      const auto first = starts_.begin() + part.first;
      records_to_check += std::lower_bound(first, starts_.end(), checked - bytes_) - first;
      bytes_ += part.size;
    }
    if (starts_.empty()) reject("the data '{}' is empty: it has no records", paths.front());
    check_records(records_to_check);
    with_line(0, [&](std::string_view line) { ignored_ = ignored_lists(line, schema()); });
    ignored_.resize(std::min(ignored_.size(), kKeysShown));
  }

  int64_t size() const override { return std::ssize(starts_); }
  Bindings dims(int64_t example) const override { return sizes_of(example); }

  void read(const Draw& draw, const Bindings& dims, Slots slots) const override {
    with_record(draw.example, [&](const Record& record, const Bindings& /*needed*/) {
      fill_slots(record, schema(), dims, slots);
    });
  }

  std::string summary() const override {
    return fmt::format("{} of JSON Lines in {}, {}{}", format_bytes(bytes_),
                       counted(std::ssize(parts_), "file"), counted(size(), "example"),
                       ignored_.empty() ? ""
                                        : fmt::format(" (the model has no input '{}')",
                                                      fmt::join(ignored_, "' or '")));
  }

 private:
  const Part& add_part(const std::string& path) {
    Part& part = parts_.emplace_back(path, File(path, File::Mode::kRead));
    const bool packed = is_gzip(*part.file);
    if (packed) part.file.emplace(unpack_gzip(path));
    part.size = part.file->size();
    part.first = std::ssize(starts_);

    const std::string sample = part.text(0, std::min(part.size, kSampleBytes));
    if (sample.starts_with("\xff\xfe") || sample.starts_with("\xfe\xff") || sample.find('\0') < 4) {
      reject("'{}' is not JSON Lines in UTF-8. If it is UTF-16, save it as UTF-8.", path);
    }
    if (sample.find('\n') == std::string::npos && sample.find('\r') < sample.size() - 1) {
      part.line_end = '\r';
    }
    find_records(part, sample.starts_with(kByteOrderMark) ? std::ssize(kByteOrderMark) : 0);
    if (!packed && parts_.size() > kOpenFiles) part.file.reset();
    return part;
  }

  void find_records(const Part& part, Bytes start) {
    bool in_record = false;
    Bytes line_start = start;
    for (; start < part.size; start += kScanBytes) {
      const std::string text = part.text(start, std::min(start + kScanBytes, part.size));
      for (size_t at = 0; at < text.size(); in_record = !in_record) {
        at = in_record ? text.find(part.line_end, at) : text.find_first_not_of(kBlank, at);
        if (at == std::string::npos) break;
        if (!in_record) starts_.push_back(line_start = start + static_cast<Bytes>(at));
      }
      if (in_record && start - line_start > kLongestLine) {
        reject("{}, line {}: it is longer than {}. Put each example on a line of its own.",
               part.path, part.line_at(line_start), format_bytes(kLongestLine));
      }
    }
  }

  // Of those that are too long it names the longest, so that the --dim it advises holds the others.
  void check_records(int64_t count) const {
    std::mutex mutex;
    std::pair<int64_t, int64_t> longest;  // Its size, and minus its number, so that the first wins.
    in_parallel(count, kRecordsForAThread, [&](int64_t first, int64_t end) {
      for (int64_t example = first; example < end; ++example) {
        with_line(example, [&](std::string_view line) {
          Record record = parse_record(line, schema());
          try {
            complete_record(record, schema());
          } catch (const TooLong& error) {
            const std::scoped_lock lock(mutex);
            longest = std::max(longest, {error.size, -example});
          }
        });
      }
    });
    if (longest.first > 0) sizes_of(-longest.second);
  }

  Bindings sizes_of(int64_t example) const {
    Bindings sizes;
    with_record(example, [&](const Record& /*record*/, const Bindings& needed) { sizes = needed; });
    return sizes;
  }

  void with_record(int64_t example, const auto& use) const {
    with_line(example, [&](std::string_view line) {
      Record record = parse_record(line, schema());
      const Bindings needed = complete_record(record, schema());
      use(record, needed);
    });
  }

  // Adds the place to an InputError.
  void with_line(int64_t example, const auto& use) const {
    const Bytes start = starts_.at(example);
    const auto next = std::ranges::upper_bound(parts_, example, {}, &Part::first);
    const Part& part = *(next - 1);
    const bool is_last = example + 1 == (next == parts_.end() ? size() : next->first);
    const std::string text = part.text(start, is_last ? part.size : starts_[example + 1]);
    try {
      use(std::string_view(text).substr(0, text.find_last_not_of(kBlank) + 1));
    } catch (const InputError& error) {
      reject("{}, line {}: {}", part.path, part.line_at(start), error.what());
    }
  }

  std::deque<Part> parts_;
  std::deque<Bytes> starts_;  // Of each record, in its part.
  Bytes bytes_ = 0;
  std::vector<std::string> ignored_;  // Of the first record, where a misspelt input would show.
};

}  // namespace

bool begins_with_record(const std::string& path, const Schema& schema) {
  const std::string sample = leading_bytes(path, kSampleBytes);
  std::string_view line = sample;
  if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
  line.remove_prefix(std::min(line.find_first_not_of(kBlank), line.size()));
  line = line.substr(0, line.find_first_of("\r\n"));
  if (line.starts_with('[')) {
    return line.find(',') != std::string_view::npos &&
           line.find_first_not_of("[]0123456789,.-+eE \t") == std::string_view::npos;
  }
  return line.starts_with('{') && std::ranges::any_of(schema.fields, [&](const Field& field) {
           return line.find('"' + field.name + '"') != std::string_view::npos;
         });
}

std::unique_ptr<Dataset> open_json_lines(const std::vector<std::string>& paths, Schema schema,
                                         Bytes checked) {
  return std::make_unique<JsonLines>(paths, std::move(schema), checked);
}

}  // namespace pipefit
