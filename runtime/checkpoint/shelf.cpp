#include "runtime/checkpoint/shelf.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <thread>

#include "ir/error.h"
#include "ir/text.h"

namespace pipefit {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kStepPrefix = "step-", kPendingSuffix = ".partial";

// The ranks of a job that was just killed may outlive their launcher by a moment.
constexpr int kClaimAttempts = 30;
constexpr std::chrono::milliseconds kClaimPause{100};

std::string name_of_step(int64_t step) { return fmt::format("{}{:08}", kStepPrefix, step); }

std::optional<int64_t> step_named(std::string_view name) {
  if (!name.starts_with(kStepPrefix)) return std::nullopt;
  const auto step = parse_number<int64_t>(name.substr(kStepPrefix.size()));
  return step && *step >= 0 && name_of_step(*step) == name ? step : std::nullopt;
}

std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (error && error != std::errc::no_such_file_or_directory && error != std::errc::not_a_directory)
    reject("cannot read the folder '{}': {}.", folder.string(), error.message());
  return names;
}

void rename_durably(const fs::path& from, const fs::path& to) {
  std::error_code error;
  fs::rename(from, to, error);
  if (error) fail("cannot rename '{}' to '{}': {}", from.string(), to.string(), error.message());
  File(to.parent_path(), File::Mode::kRead).sync();
}

// What stays, such as a file that another host of an NFS share has open, goes at the next start.
void remove_if_possible(const fs::path& path) noexcept {
  std::error_code stays;
  fs::remove_all(path, stays);
}

File claim(const std::string& run_folder, const fs::path& folder) {
  try {
    for (int attempt = 0; attempt < kClaimAttempts; ++attempt) {
      std::error_code error;
      fs::create_directories(folder, error);
      if (error) fail("cannot make the folder '{}': {}", folder.string(), error.message());
      if (File lock(folder / "lock", File::Mode::kCreateOrUpdate); lock.try_claim()) return lock;
      std::this_thread::sleep_for(kClaimPause);
    }
    fail("another run is using '{}'", run_folder);
  } catch (const Error& cause) {
    reject("{}. Choose another folder.", cause.what());
  }
}

}  // namespace

Shelf::Shelf(const std::string& run_folder)
    : run_folder_(run_folder),
      folder_(fs::path(run_folder) / kCheckpointsFolder),
      lock_(claim(run_folder, folder_)) {
  for (const std::string& name : names_in(folder_)) {
    if (name.ends_with(kPendingSuffix) &&
        step_named(name.substr(0, name.size() - kPendingSuffix.size()))) {
      remove_if_possible(fs::path(folder_) / name);
    }
  }
  // A power cut must not take the new folders, and the checkpoints with them.
  for (const fs::path& parent : {fs::path(run_folder), fs::path(run_folder) / ".."}) {
    try {
      File(parent, File::Mode::kRead).sync();
    } catch (const Error&) {
      break;  // One that may not be read was not made just now.
    }
  }
}

Shelf::~Shelf() {
  std::remove(lock_.path().c_str());
  ::rmdir(folder_.c_str());  // Only if it is empty, and no link.
}

std::vector<int64_t> Shelf::steps_in(const std::string& run_folder) {
  std::vector<int64_t> steps;
  for (const std::string& name : names_in(fs::path(run_folder) / kCheckpointsFolder)) {
    if (const std::optional<int64_t> step = step_named(name)) steps.push_back(*step);
  }
  std::ranges::sort(steps);
  return steps;
}

std::string Shelf::path_of(const std::string& run_folder, int64_t step) {
  return fs::path(run_folder) / kCheckpointsFolder / name_of_step(step);
}

std::string Shelf::pending_path_of(const std::string& run_folder, int64_t step) {
  return path_of(run_folder, step).append(kPendingSuffix);
}

void Shelf::publish(int64_t step) const {
  File(pending_path_of(run_folder_, step), File::Mode::kRead).sync();
  rename_durably(pending_path_of(run_folder_, step), path_of(run_folder_, step));
}

void Shelf::discard_pending(int64_t step) const noexcept {
  remove_if_possible(pending_path_of(run_folder_, step));
}

void Shelf::keep_newest(int count) const {
  const std::vector<int64_t> steps = steps_in(run_folder_);
  for (int64_t i = 0; i < std::ssize(steps) - count; ++i) {
    rename_durably(path_of(run_folder_, steps[i]), pending_path_of(run_folder_, steps[i]));
    discard_pending(steps[i]);
  }
}

void Shelf::set_aside(int64_t step) const {
  const std::string path = path_of(run_folder_, step);
  std::string target = path + ".damaged";
  std::error_code unreadable;
  for (int number = 2; fs::exists(target, unreadable); ++number)
    target = fmt::format("{}.damaged-{}", path, number);
  rename_durably(path, target);
}

std::optional<Bytes> Shelf::free_bytes() const { return free_bytes_in(folder_); }

}  // namespace pipefit
