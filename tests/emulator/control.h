#pragma once

// How tests set up the emulated machine, and what they can ask of it.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

namespace pipefit::emulator {

// README.md names the environment variable of each.
struct Settings {
  uint64_t seed = 0;
  bool driver = true;
  int gpus = 4;
  std::optional<std::string> visible_devices;
  std::string name = "Emulated GPU";
  int capability = 75;
  size_t memory = size_t{4096} << 20;
  size_t held_memory = 0;  // By other programs, on the machine's first GPU.
  bool forbid_late_allocation = false;
  bool report = false;
  int failing_gpu = -1;  // Its number in the machine.
  int failing_operation = 1;
  double patience_seconds = 60;
};

Settings settings_from_environment();

// Replaces the machine. No handle or pointer of the old one may be used again.
void reset(const Settings& settings);

struct Counts {
  int64_t allocations = 0;
  int64_t synchronizations = 0;  // Calls that hold the host until queued work is done.
  int64_t launches = 0;          // Of the project's own kernels.
  int64_t graph_launches = 0;
  int64_t cudnn_graph_runs = 0;
};

Counts counts();

// What the emulator last printed about a fault or a refused call.
std::string last_complaint();

}  // namespace pipefit::emulator
