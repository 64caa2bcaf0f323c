#include "partition/lower/emitter.h"

#include "ir/error.h"
#include "ir/op.h"
#include "partition/lower/halves.h"
#include "partition/lower/prepare.h"

namespace pipefit {

Operand Emitter::read(Body& body, ValueId value) {
  const Layout& layout = graph_.value(value).layout;
  if (!homes_.contains(layout.storage)) {
    const Value& input = graph_.value(layout.storage);
    if (input.role != Role::kInput) {
      fail("stage {} reads {}, which it does not have", draft_.program.stage,
           graph_.describe(layout.storage));
    }
    const int copies = body.per_micro_batch ? draft_.program.micro_batches : 1;
    const Operand port = draft_.input_port(input.name, input.type, copies);
    body.instructions.push_back({Lane::kCompute, Copy{port, write(layout.storage)}});
  }
  const Home& home = homes_.at(layout.storage);
  return {home.buffer, graph_.value(value).type, home.offset + layout.offset, layout.strides,
          home.replica_step};
}

Operand Emitter::write(ValueId storage) {
  const Value& value = graph_.value(storage);
  const auto destination = destinations_.extract(storage);
  const Home& home = homes_[storage] =
      destination ? destination.mapped()
                  : Home{draft_.add_temporary(graph_.describe(storage), value.type)};
  return {home.buffer, value.type, home.offset, value.layout.strides, home.replica_step};
}

RunKernel Emitter::call(Body& body, NodeId id, ValueId total) {
  const Node& node = graph_.node(id);
  RunKernel kernel{.op = node.op,
                   .attributes = node.attributes,
                   .accumulate = total != kNone,
                   .path = node.path};
  for (const ValueId input : node.inputs) kernel.inputs.push_back(read(body, input));
  if (kernel.accumulate) direct(node.outputs[0], read(body, total));
  for (const ValueId output : node.outputs) kernel.outputs.push_back(write(output));
  return kernel;
}

void Emitter::run(Body& body, NodeId id, ValueId total) {
  RunKernel kernel = call(body, id, total);
  if (!kernel.attributes.has(kFactorType)) use_panels(draft_, kernel);
  append_kernel(draft_, body, std::move(kernel));
}

}  // namespace pipefit
