#include "partition/lower/draft.h"

#include <algorithm>

#include "ir/ops/creation.h"
#include "ir/ops/fused.h"
#include "ir/workspace.h"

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

BufferId Draft::add_temporary(std::string name, const TensorType& type, Space space) {
  return temporaries.emplace_back(add_buffer({.name = std::move(name), .space = space}, type));
}

void Draft::add_host_workspace() {
  if (program.host_workspace != kNone) return;
  program.host_workspace =
      add_buffer({.name = "host workspace", .space = Space::kPinned, .lifetime = Lifetime::kStep},
                 {DType::kBool, {kLeastWorkspace}});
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

RunKernel zeroing(const Operand& dense) {
  Graph graph;
  Builder builder(graph);
  const Node& zeros = graph.node(fill(builder, dense.type, 0).value().producer);
  return {.op = zeros.op, .attributes = zeros.attributes, .outputs = {dense}, .path = "update"};
}

RunKernel conversion(const Operand& from, const Operand& to, const std::string& path) {
  return {.op = &find_op("fused"),
          .attributes = conversion_to(to.type.dtype),
          .inputs = {from},
          .outputs = {to},
          .path = path};
}

Event record(Draft& draft, Body& body, Lane lane) {
  const Event event = draft.add_event();
  body.instructions.push_back({lane, Record{event}});
  return event;
}

void hand_over(Draft& draft, Body& body, Lane earlier, Lane later) {
  const Event event = record(draft, body, earlier);
  body.instructions.push_back({later, Wait{event}});
}

}  // namespace pipefit
