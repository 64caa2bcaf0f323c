#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/data/file.h"

namespace pipefit {

inline constexpr const char* kCheckpointsFolder = "checkpoints";

// A run's checkpoints/, with a folder for each. One that has its final name is whole: it gets that
// once it is on the disk, and loses it before any of its files. One rank has the shelf.
class Shelf {
 public:
  // Makes the folder, claims it for this object's life, and clears away what a killed run left half
  // done. Throws InputError if it cannot be written, or if another run has it.
  explicit Shelf(const std::string& run_folder);
  ~Shelf();

  // These three are for any rank.
  static std::vector<int64_t> steps_in(const std::string& run_folder);  // Ascending.
  static std::string path_of(const std::string& run_folder, int64_t step);
  static std::string pending_path_of(const std::string& run_folder, int64_t step);

  // The files in the pending folder must be on the disk.
  void publish(int64_t step) const;
  void discard_pending(int64_t step) const noexcept;

  void keep_newest(int count) const;

  // Renames a damaged checkpoint, so that it no longer counts but is not lost.
  void set_aside(int64_t step) const;

  std::optional<Bytes> free_bytes() const;  // If the file system tells.

 private:
  std::string run_folder_, folder_;
  File lock_;
};

}  // namespace pipefit
