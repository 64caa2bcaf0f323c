#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "pipefit/graph.h"

namespace pipefit::v1 {

// The command's flags, such as {"--devices", "8xK80", "--batch", "32"}.
using Flags = std::vector<std::string>;

struct Plan {
  bool fits = false;
  std::string text;  // What `pipefit plan` prints.
  std::string json;  // What it prints with --json.
};

// Needs none of the devices, and reads no weights. A job that does not fit is no error.
Plan plan(const Graph& graph, const Flags& flags = {});

// One input of a batch, row-major. Its first axis is the batch. It refers to the caller's memory,
// but keeps a vector that is moved in.
class Values {
 public:
  Values() = default;
  Values(std::span<const float> numbers, std::vector<std::int64_t> shape);
  Values(std::span<const std::int64_t> ids, std::vector<std::int64_t> shape);
  Values(std::vector<float>&& numbers, std::vector<std::int64_t> shape);
  Values(std::vector<std::int64_t>&& ids, std::vector<std::int64_t> shape);

 private:
  friend struct Internal;
  std::shared_ptr<const void> kept_;
  std::span<const std::byte> bytes_;
  std::vector<std::int64_t> shape_;
  bool has_ids_ = false;
};

using Batch = std::map<std::string, Values>;  // By the names of the inputs.

struct Evaluation {
  double loss = 0;
  std::optional<double> accuracy;  // Of the loss's last cross-entropy, if it has one.
  std::int64_t examples = 0;
};

// Its devices are threads of this process. Under mpirun each is a process, and all make the same
// calls with the same batches. After an Error about a batch, training can go on.
class Trainer {
 public:
  // Plans, takes all the memory that it will use, and sets up the weights. Throws DoesNotFit.
  explicit Trainer(const Graph& graph, const Flags& flags = {});
  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;
  ~Trainer();

  Plan plan() const;
  int rank() const;  // Under mpirun, or else 0.
  std::int64_t steps_taken() const;

  // Updates the weights, and returns the loss from before that.
  double step(const Batch& batch);

  Evaluation evaluate(const Batch& batch);  // Of any number of examples.

  std::vector<float> weight(const std::string& name);  // A copy, row-major.

  std::string save();  // Writes a checkpoint into --out, and returns its folder.

  // Gives back the memory. With --out it first writes a checkpoint and model.safetensors, which the
  // destructor does not.
  void close();

 private:
  struct Impl;
  Impl& impl() const;
  std::unique_ptr<Impl> impl_;
};

}  // namespace pipefit::v1
