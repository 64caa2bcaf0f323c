#pragma once

// A trainer's weights and optimizer state, as tensors whose names and shapes no plan changes.

#include <functional>

#include "launch/trainer.h"
#include "runtime/weights/layout.h"
#include "runtime/weights/reader.h"

namespace pipefit {

// The state of each trained weight, under names such as "fc1.weight.exp_avg".
std::vector<SavedTensor> optimizer_tensors(const TrainingGraph& training,
                                           const Optimizer& optimizer);

// Takes a tensor's bytes from `offset` on.
using PieceSink =
    std::function<void(const std::string& name, Bytes offset, std::span<const std::byte> piece)>;

// Over all ranks, these give each byte once. They take no device memory, and throw at a number that
// is not finite.
void give_weights(Trainer& trainer, const PieceSink& sink);
void give_optimizer_state(Trainer& trainer, const PieceSink& sink);

// Reads only what this rank holds. The file must have all of optimizer_tensors().
void load_optimizer_state(Trainer& trainer, const SafetensorsReader& file);

}  // namespace pipefit
