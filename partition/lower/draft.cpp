#include "partition/lower/draft.h"

#include <algorithm>

namespace pipefit {

BufferId Draft::add_buffer(Buffer buffer, const TensorType& type) {
  if (sizes.grows(type.shape)) {
    buffer.size = type.bytes(program.largest);
  } else {
    const auto [known, is_new] = searched_sizes.try_emplace(type.text());
    if (is_new) known->second = sizes.most_bytes(type);
    buffer.size = known->second;
  }
  program.buffers.push_back(std::move(buffer));
  return static_cast<BufferId>(program.buffers.size()) - 1;
}

BufferId Draft::add_temporary(std::string name, const TensorType& type) {
  return temporaries.emplace_back(add_buffer({.name = std::move(name)}, type));
}

Operand Draft::add_total(std::string name, const TensorType& type) {
  return dense_operand(add_buffer({.name = std::move(name), .lifetime = Lifetime::kStep}, type),
                       type);
}

Operand Draft::input_port(const std::string& name, const TensorType& type, int copies) {
  auto port = std::ranges::find(program.inputs, name, &Port::name);
  if (port == program.inputs.end()) {
    const Buffer buffer{
        .name = name, .space = Space::kPinned, .lifetime = Lifetime::kRun, .copies = copies};
    port = program.inputs.insert(port, {name, type, add_buffer(buffer, type)});
  }
  return dense_operand(port->buffer, type);
}

Event Draft::add_event(int copies) {
  const Event event{program.event_count, copies};
  program.event_count += copies;
  return event;
}

BodyId Draft::add_body(Body body) {
  program.bodies.push_back(std::move(body));
  return static_cast<BodyId>(program.bodies.size()) - 1;
}

void Draft::run_once(Body body) { program.step.push_back({add_body(std::move(body))}); }

Operand dense_operand(BufferId buffer, const TensorType& type, int64_t offset) {
  return {buffer, type, offset, dense_strides(type.shape)};
}

void hand_over(Draft& draft, Body& body, Lane earlier, Lane later) {
  const Event event = draft.add_event();
  body.instructions.push_back({earlier, Record{event}});
  body.instructions.push_back({later, Wait{event}});
}

}  // namespace pipefit
