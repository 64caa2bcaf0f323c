#include "runtime/weights/writer.h"

#include <cstdio>
#include <filesystem>

#include "ir/error.h"

namespace pipefit {
namespace {

namespace fs = std::filesystem;

std::string pending_path(const std::string& target) { return target + ".partial"; }

fs::path folder_of(const std::string& target) {
  const fs::path folder = fs::path(target).parent_path();
  return folder.empty() ? "." : folder;
}

File claim_pending(const std::string& target) {
  std::error_code error;
  fs::create_directories(folder_of(target), error);
  if (error) reject("cannot make the folder '{}': {}", folder_of(target).string(), error.message());
  if (fs::is_directory(target, error)) reject("cannot write '{}': it is a folder", target);
  try {
    File file(pending_path(target), File::Mode::kCreateOrUpdate);
    if (!file.try_claim()) fail("another run is writing '{}'", target);
    return file;
  } catch (const Error& cause) {
    reject("{}. Choose another folder.", cause.what());
  }
}

// A reservation that fails can first fill the disk, under everyone else who uses it.
void check_room(const std::string& target, Bytes needed, Bytes already_held) {
  const std::optional<Bytes> free = free_bytes_in(folder_of(target));
  if (free && needed > *free + already_held) {
    fail("'{}' needs {}, but its disk has {} free. Make room, or choose another folder.", target,
         format_bytes(needed), format_bytes(*free + already_held));
  }
}

File open_pending(const std::string& target, File::Mode mode) {
  try {
    return {pending_path(target), mode};
  } catch (const Error& cause) {
    fail("{}. Every rank must see that folder, for the whole run.", cause.what());
  }
}

bool has_layout(const File& file, const WeightsLayout& layout) {
  if (file.size() != layout.size) return false;
  std::string header(layout.header.size(), '\0');
  file.read(0, std::as_writable_bytes(std::span(header)));
  return header == layout.header;
}

}  // namespace

PendingWeights::PendingWeights(std::string target, const WeightsLayout& layout)
    : target_(std::move(target)), file_(claim_pending(target_)) {
  try {
    check_room(target_, layout.size, file_.size());
    file_.reserve(layout.size);
    file_.write(0, std::as_bytes(std::span(layout.header)));
    file_.sync();  // For writers on other nodes.
  } catch (...) {
    discard();
    throw;
  }
}

PendingWeights::~PendingWeights() {
  if (!published_) discard();
}

void PendingWeights::discard() const noexcept { std::remove(file_.path().c_str()); }

void PendingWeights::publish() {
  std::error_code error;
  fs::rename(file_.path(), target_, error);
  if (error) fail("cannot rename '{}' to '{}': {}", file_.path(), target_, error.message());
  published_ = true;
  File(folder_of(target_), File::Mode::kRead).sync();
}

// NFS writes back the whole of a page that it has read, which would undo another host's part of it.
// So a writer holds no pages, and may not read any.
WeightsWriter::WeightsWriter(const std::string& target, WeightsLayout layout)
    : layout_(std::move(layout)), file_(open_pending(target, File::Mode::kWrite)) {
  if (!has_layout(open_pending(target, File::Mode::kRead), layout_)) {
    fail("'{}' was made for other weights than this rank's", file_.path());
  }
  file_.drop_cached();
}

Bytes WeightsWriter::write(std::string_view name, Bytes offset,
                           std::span<const std::byte> data) const {
  const auto found = layout_.places.find(name);
  if (found == layout_.places.end()) fail("'{}' has no tensor '{}'", file_.path(), name);
  const WeightsLayout::Place& place = found->second;
  if (offset < 0 || offset > place.size - std::ssize(data)) {
    fail("cannot write {} bytes at {} of '{}' in '{}': it has {}", data.size(), offset, name,
         file_.path(), place.size);
  }
  file_.write(place.offset + offset, data);
  return place.offset + offset;
}

}  // namespace pipefit
