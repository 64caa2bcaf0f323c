#pragma once

// Several threads or processes write one safetensors file, and none gathers the model:
//   1. one rank makes a PendingWeights, before training;
//   2. after that, each rank makes a WeightsWriter, writes its own tensors and calls finish();
//   3. after all have finished, the first rank calls publish().
// The ranks share only the target's path and the layout. All must see the same file system.

#include <string_view>

#include "runtime/data/file.h"
#include "runtime/weights/layout.h"

namespace pipefit {

// Owns TARGET.partial until it becomes TARGET, and removes it if it never does. One that a killed
// run left behind is taken over; one that a live run holds is an error.
class PendingWeights {
 public:
  // Makes the folder if needed and reserves the full size, so that a folder that cannot be written
  // (InputError) or a full disk (Error) is found now.
  PendingWeights(std::string target, const WeightsLayout& layout);
  ~PendingWeights();

  // Replaces the target in one step, which survives a power cut. Until then it is untouched.
  void publish();

 private:
  void discard() const noexcept;

  std::string target_;
  File file_;
  bool published_ = false;
};

class WeightsWriter {
 public:
  // Throws unless the pending file is there, with this layout.
  WeightsWriter(const std::string& target, WeightsLayout layout);

  // `data` is the tensor's bytes from `offset` on, so a large tensor can pass in pieces. Returns
  // their offset in the file.
  Bytes write(std::string_view name, Bytes offset, std::span<const std::byte> data) const;

  // Returns once all that was written is on the disk.
  void finish() const { file_.sync(); }

 private:
  WeightsLayout layout_;
  File file_;
};

}  // namespace pipefit
