#include "ir/program.h"

#include <fmt/ranges.h>

#include "ir/op.h"
#include "ir/overloaded.h"

namespace pipefit {
namespace {

std::string text_of(const Operand& operand) {
  std::string text = fmt::format("#{} {}", operand.buffer, operand.type.text());
  if (operand.offset != 0) text += " at " + operand.offset.text();
  if (operand.replica_step != 0) text += fmt::format(" + {} a replica", operand.replica_step);
  if (!is_dense(operand.type.shape, operand.strides)) text += " by " + text_of(operand.strides);
  return text;
}

std::string text_of(const std::vector<Operand>& operands) {
  std::string text;
  for (const Operand& operand : operands) text += (text.empty() ? "" : ", ") + text_of(operand);
  return text;
}

std::string_view name_of(AllReduce::Half half) {
  if (half == AllReduce::Half::kBoth) return "all-reduce";
  return half == AllReduce::Half::kScatter ? "reduce-scatter" : "all-gather";
}

constexpr std::string_view kGradientPrefix = "<gradient of output ";

}  // namespace

std::string gradient_port(size_t output) { return fmt::format("{}{}>", kGradientPrefix, output); }

bool is_gradient_port(std::string_view name) { return name.starts_with(kGradientPrefix); }

std::string describe(const Program& program, const Instruction& instruction) {
  const auto named = [&](const Operand& operand) {
    return fmt::format("{} {}", program.buffers.at(operand.buffer).name, text_of(operand));
  };
  return std::visit(
      Overloaded{
          [&](const RunKernel& k) {
            return fmt::format("{} in {}{}: {} {} ({}) {{{}}}", k.op->name, k.path,
                               instruction.lane == Lane::kHost ? ", on the host" : "",
                               text_of(k.outputs), k.accumulate ? "+=" : "=", text_of(k.inputs),
                               k.attributes.text());
          },
          [&](const Copy& c) { return fmt::format("copy {} to {}", named(c.from), text_of(c.to)); },
          [&](const Send& s) { return fmt::format("send {} to stage {}", named(s.data), s.to); },
          [&](const Receive& r) {
            return fmt::format("receive {} from stage {}", named(r.data), r.from);
          },
          [&](const AllReduce& a) {
            return fmt::format("{} {} over stages {} of {}", name_of(a.half), named(a.data),
                               a.stages, a.all_replicas ? "all replicas" : "this replica");
          },
          [](const Record& r) {
            return fmt::format("record event {}/{}", r.event.first, r.event.copies);
          },
          [](const Wait& w) {
            return fmt::format("wait for event {}/{}", w.event.first, w.event.copies);
          },
      },
      instruction.action);
}

std::string listing(const Program& program) {
  std::string text =
      fmt::format("stage {} in {} replicas, {} micro-batches of at most {}\n", program.stage,
                  program.replicas, program.micro_batches, program.largest);
  for (size_t id = 0; id < program.buffers.size(); ++id) {
    const Buffer& b = program.buffers[id];
    text +=
        fmt::format("#{} {}: {} bytes at {} {}, {} copies {} apart\n", id, b.name, b.size,
                    b.space == Space::kDevice ? "device" : "pinned", b.offset, b.copies, b.stride);
  }
  text += fmt::format("workspaces: #{} on the device, #{} on the host\n", program.workspace,
                      program.host_workspace);
  for (const Body& body : program.bodies) {
    text += body.name + (body.only_in_trial ? ", only in a trial:\n" : ":\n");
    for (const Instruction& instruction : body.instructions) {
      text += fmt::format("  lane {}: {}\n", static_cast<int>(instruction.lane),
                          describe(program, instruction));
    }
  }
  text += "step:\n";
  for (const Task& task : program.step) {
    text += fmt::format("  {} {}\n", program.bodies[task.body].name, task.micro_batch);
  }
  return text;
}

}  // namespace pipefit
