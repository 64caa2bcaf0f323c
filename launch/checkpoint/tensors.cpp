#include "launch/checkpoint/tensors.h"

#include <cmath>

#include "ir/element.h"
#include "ir/error.h"
#include "launch/pieces.h"

namespace pipefit {
namespace {

std::string state_name(std::string_view weight, std::string_view state) {
  return fmt::format("{}.{}", weight, state);
}

// No loss shows what the last update did.
void require_finite(const std::string& name, DType dtype, std::span<const std::byte> piece) {
  const int64_t count = std::ssize(piece) / size_of(dtype);
  for (int64_t i = 0; i < count; ++i) {
    if (std::isfinite(load_element<double>(dtype, piece.data(), i))) continue;
    fail("training diverged: {} is not finite, so this step was not saved. Try a lower --lr.",
         name);
  }
}

// The part of a state tensor that one replica has.
struct Held {
  Operand data;
  Bytes start = 0;  // In the tensor.
};

Held held_by(const Trainer& trainer, const StoredState& state) {
  const DType dtype = state.type.dtype;
  const int64_t room = trainer.program().buffers[state.buffer].size / size_of(dtype);
  const int64_t offset = state.offset - (state.sharded ? trainer.replica() * room : 0);
  const int64_t first = std::clamp<int64_t>(offset, 0, room);
  const int64_t end =
      std::clamp<int64_t>(offset + element_count(state.type.shape).constant(), 0, room);
  return {{.buffer = state.buffer, .type = {dtype, {end - first}}, .offset = first, .strides = {1}},
          (first - offset) * size_of(dtype)};
}

}  // namespace

std::vector<SavedTensor> optimizer_tensors(const TrainingGraph& training,
                                           const Optimizer& optimizer) {
  std::vector<SavedTensor> tensors;
  for (size_t i = 0; i < training.weights.size(); ++i) {
    if (training.drives[i].kind != Drive::Kind::kGradient) continue;
    const Value& weight = training.graph.value(training.weights[i].value);
    for (const StateTensor& state : state_of(optimizer, weight.type))
      tensors.push_back({state_name(weight.name, state.name), state.type});
  }
  return tensors;
}

void give_weights(Trainer& trainer, const PieceSink& sink) {
  for (const StoredWeight& weight : trainer.weights()) {
    if (!weight.saved || !trainer.answers_for(weight)) continue;
    for_each_piece(weight.data.type.bytes({}), [&](Bytes offset, std::span<std::byte> piece) {
      trainer.read_weight(weight, offset, piece);
      if (weight.changes) require_finite(weight.name, weight.data.type.dtype, piece);
      sink(weight.name, offset, piece);
    });
  }
}

void give_optimizer_state(Trainer& trainer, const PieceSink& sink) {
  for (const StoredWeight& weight : trainer.weights()) {
    for (const StoredState& state : weight.state) {
      if (!(state.sharded ? weight.owned : trainer.answers_for(weight))) continue;
      const std::string name = state_name(weight.name, state.name);
      const Held held = held_by(trainer, state);
      for_each_piece(held.data.type.bytes({}), [&](Bytes offset, std::span<std::byte> piece) {
        trainer.executor().read(held.data, offset, piece);
        require_finite(name, state.type.dtype, piece);
        sink(name, held.start + offset, piece);
      });
    }
  }
}

void load_optimizer_state(Trainer& trainer, const SafetensorsReader& file) {
  for (const StoredWeight& weight : trainer.weights()) {
    for (const StoredState& state : weight.state) {
      const FileTensor& tensor = file.tensors().at(state_name(weight.name, state.name));
      const DType dtype = state.type.dtype;
      const Held held = held_by(trainer, state);
      for_each_piece(held.data.type.bytes({}), [&](Bytes offset, std::span<std::byte> piece) {
        file.read(tensor, (held.start + offset) / size_of(dtype), dtype, piece);
        trainer.executor().write(held.data, offset, piece);
      });
    }
  }
}

}  // namespace pipefit
