#include "partition/verify/accesses.h"

#include <algorithm>
#include <map>

#include "ir/error.h"
#include "ir/op.h"
#include "ir/overloaded.h"
#include "partition/verify/all_sizes.h"
#include "partition/verify/site.h"

namespace pipefit::verifier {
namespace {

bool identical(const Operand& a, const Operand& b) {
  return a.buffer == b.buffer && a.type == b.type && a.offset == b.offset &&
         a.strides == b.strides && a.replica_step == b.replica_step;
}

// The faults that its methods throw leave out the place, which at() adds.
class Lister {
 public:
  explicit Lister(const Program& program)
      : program_(program), holds_weights_(program.buffers.size()) {
    for (const StoredWeight& weight : program.weights) holds_weights_[weight.data.buffer] = true;
  }

  Accesses list() && {
    for (const Body& body : program_.bodies) {
      auto& instructions = result_.bodies.emplace_back();
      for (size_t index = 0; index < body.instructions.size(); ++index) {
        const Instruction& instruction = body.instructions[index];
        at([&] { instructions.push_back(accesses_of(instruction)); },
           [&] {
             return fmt::format("{} ({})", place_in_body(program_, body, index),
                                describe(program_, instruction));
           });
      }
    }
    for (BufferId id = 0; id < std::ssize(program_.buffers); ++id) {
      if (program_.buffers[id].lifetime == Lifetime::kRun) result_.kept.push_back(whole(id));
    }
    for (const Port& port : program_.inputs) at_named(port.name, [&] { check_input(port); });
    if (!program_.step.empty())
      at_named(kResultsPort, [&] { result_.results.push_back(port_region(program_.results)); });
    for (const StoredWeight& weight : program_.weights) {
      at_named(weight.name, [&] { add_weight(weight); });
    }
    return std::move(result_);
  }

 private:
  struct Fault {
    std::string_view kind;
    std::string problem;
  };

  static void at(const auto& check, const auto& place) {
    try {
      check();
    } catch (const Fault& fault) {
      fail("{}: {}: {}", fault.kind, place(), fault.problem);
    } catch (const Error& error) {  // A size that is unbound or overflows.
      fail("bad operand: {}: {}", place(), error.what());
    }
  }

  void at_named(std::string_view name, const auto& check) const {
    at(check, [&] { return fmt::format("stage {}, '{}'", program_.stage, name); });
  }

  static void expect(bool condition, std::string_view kind, std::string_view problem) {
    if (!condition) throw Fault{kind, std::string(problem)};
  }

  int number_of(const Region& region) {
    const Bytes size = program_.buffers[region.buffer].size;
    if (region.begin < 0 || region.end > size) {
      throw Fault{"out of bounds",
                  fmt::format("it covers bytes {} to {} of {}, which has {}", region.begin,
                              region.end, buffer_text(program_, region.buffer), size)};
    }
    const auto [entry, is_new] = numbers_.try_emplace(region, result_.regions.size());
    if (is_new) result_.regions.push_back(region);
    return entry->second;
  }

  int whole(BufferId buffer) { return number_of({buffer, 0, program_.buffers[buffer].size}); }

  // From the first element to the last, in replica 0.
  int region_of(const Operand& operand) {
    const Extents shape = evaluate(operand.type.shape, program_.largest);
    const Extents strides = evaluate(operand.strides, program_.largest);
    expect(shape.size() == strides.size(), "bad operand", "it needs a stride for each axis");
    expect(std::ranges::all_of(shape, [](int64_t size) { return size >= 0; }), "bad operand",
           "it has a negative size");
    if (varies(program_, operand)) return whole(operand.buffer);
    if (element_count(shape) == 0) return number_of({operand.buffer, 0, 0});

    int64_t first = operand.offset.evaluate(program_.largest);
    int64_t last = first;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      int64_t& bound = strides[axis] < 0 ? first : last;
      bound = checked_add(bound, checked_multiply(shape[axis] - 1, strides[axis]));
    }
    const Bytes element = size_of(operand.type.dtype);
    return number_of({operand.buffer, checked_multiply(first, element),
                      checked_multiply(checked_add(last, 1), element)});
  }

  bool dense(const Operand& operand) const {
    return is_dense(evaluate(operand.type.shape, program_.largest),
                    evaluate(operand.strides, program_.largest));
  }

  // Replicas must end a step with the same weights. So where each writes a part of them, its copy
  // of the other parts is out of date.
  Access access_to(const Operand& operand, Access access) {
    access.region = region_of(operand);
    if (operand.replica_step == 0) return access;
    expect(!varies(program_, operand), "bad operand",
           "its place depends on the replica, so its size must be fixed");
    const Region first = result_.regions[access.region];
    const Bytes step = first.begin == first.end
                           ? 0
                           : checked_multiply(operand.replica_step, size_of(operand.type.dtype));
    for (int replica = 0; replica < program_.replicas; ++replica) {
      const Bytes shift = checked_multiply(step, replica);
      access.by_replica.push_back(number_of(
          {first.buffer, checked_add(first.begin, shift), checked_add(first.end, shift)}));
    }
    access.spoils_others |= access.writes && holds_weights_[operand.buffer];
    return access;
  }

  Access dense_access(const Operand& operand, Access access) {
    access = access_to(operand, std::move(access));
    expect(dense(operand), "bad operand", "it must be dense");
    return access;
  }

  std::vector<Access> all_reduce_accesses(const AllReduce& call) {
    using Half = AllReduce::Half;
    const Operand& data = call.data;
    const Access all = dense_access(data, {.reads = call.half != Half::kGather, .writes = true});
    if (call.half == Half::kBoth) return {all};

    const Dim count = element_count(data.type.shape);
    expect(count.is_constant() && count.constant() % program_.replicas == 0, "bad instruction",
           "a half needs a fixed and equal part for each replica");
    expect(data.replica_step == 0, "bad operand", "a half is over the same bytes in each replica");
    const int64_t part = count.constant() / program_.replicas;
    const Operand own{data.buffer, {data.type.dtype, {part}}, data.offset, {1}, part};
    return {all, access_to(own, {.reads = true, .spoils_others = call.half == Half::kScatter})};
  }

  // An input that is given twice may be replaced in both places, if the op allows it in one.
  std::vector<size_t> replaceable_inputs(const RunKernel& kernel, size_t output) const {
    std::vector<size_t> inputs;
    for (const Op::Overwrite& allowed : kernel.op->overwrites) {
      if (allowed.output != output || allowed.input >= kernel.inputs.size()) continue;
      const Operand& replaced = kernel.inputs[allowed.input];
      if (!dense(replaced) || !dense(kernel.outputs[output])) continue;
      if (replaced.replica_step != kernel.outputs[output].replica_step) continue;
      if (varies(program_, replaced) && replaced.offset != 0) continue;
      for (size_t input = 0; input < kernel.inputs.size(); ++input) {
        if (identical(kernel.inputs[input], replaced)) inputs.push_back(input);
      }
    }
    return inputs;
  }

  std::vector<Access> kernel_accesses(const RunKernel& kernel, Lane lane) {
    const bool on_host = lane == Lane::kHost;
    expect(on_host || lane == Lane::kCompute, "bad instruction",
           "kernels run on the compute lane or the host lane");
    const BufferId workspace = on_host ? program_.host_workspace : program_.workspace;
    expect(!on_host || workspace != kNone, "bad instruction", "the host lane has no workspace");
    expect(!kernel.accumulate || kernel.op->accumulates, "bad instruction",
           "its op cannot accumulate");
    std::vector<Access> accesses;
    accesses.reserve(kernel.inputs.size() + kernel.outputs.size() + 1);
    for (const Operand& input : kernel.inputs) {
      accesses.push_back(access_to(input, {.reads = true}));
    }
    for (size_t output = 0; output < kernel.outputs.size(); ++output) {
      accesses.push_back(
          access_to(kernel.outputs[output], {.reads = kernel.accumulate,
                                             .writes = true,
                                             .may_replace = replaceable_inputs(kernel, output)}));
    }
    if (workspace != kNone) accesses.push_back({.region = whole(workspace), .writes = true});
    for (const Access& access : accesses) {
      expect(program_.buffers[result_.regions[access.region].buffer].space ==
                 (on_host ? Space::kPinned : Space::kDevice),
             "bad operand",
             on_host ? "the host's kernels use pinned buffers only"
                     : "the device's kernels use device buffers only");
    }
    return accesses;
  }

  std::vector<Access> accesses_of(const Instruction& instruction) {
    using List = std::vector<Access>;
    const auto read = [&](const Operand& data) { return dense_access(data, {.reads = true}); };
    const auto write = [&](const Operand& data) { return dense_access(data, {.writes = true}); };
    // NCCL takes only device memory. A copy within the host would hold the thread that drives a
    // GPU.
    const auto on_device = [&](const Operand& data) {
      return program_.buffers[data.buffer].space == Space::kDevice;
    };
    const auto transferred = [&](const Operand& data, List accesses) {
      expect(on_device(data), "bad operand", "transfers use device buffers only");
      return accesses;
    };
    return std::visit(
        Overloaded{
            [&](const RunKernel& k) { return kernel_accesses(k, instruction.lane); },
            [&](const Copy& c) {
              expect(c.from.type.bytes(program_.largest) == c.to.type.bytes(program_.largest),
                     "bad instruction", "its two sides differ in size");
              expect(on_device(c.from) || on_device(c.to), "bad operand",
                     "one side must be on the device");
              return List{read(c.from), write(c.to)};
            },
            [&](const Send& s) { return transferred(s.data, {read(s.data)}); },
            [&](const Receive& r) { return transferred(r.data, {write(r.data)}); },
            [&](const AllReduce& a) { return transferred(a.data, all_reduce_accesses(a)); },
            [](const Record&) { return List{}; },
            [](const Wait&) { return List{}; },
        },
        instruction.action);
  }

  int port_region(const Port& port) {
    expect(program_.buffers[port.buffer].space == Space::kPinned, "bad port", "it must be pinned");
    return number_of({port.buffer, 0, port.type.bytes(program_.largest)});
  }

  void check_input(const Port& port) {
    port_region(port);
    expect(port.name == kSettingsPort || port.name == kExamplesPort ||
               port.name == kLossScalePort ||
               program_.buffers[port.buffer].copies >= program_.micro_batches,
           "bad port", "it needs a copy for each micro-batch");
  }

  void add_weight(const StoredWeight& weight) {
    region_of(weight.data);
    expect(program_.buffers[weight.data.buffer].is_state(), "bad operand",
           "a weight must be state, which lasts for the whole run");
    expect(weight.data.replica_step == 0 && weight.gradient.replica_step == 0, "bad operand",
           "a weight must be at the same place in each replica");
    if (weight.gradient.buffer != kNone) result_.gradients.push_back(region_of(weight.gradient));
  }

  const Program& program_;
  std::vector<bool> holds_weights_;  // By buffer.
  std::map<Region, int> numbers_;
  Accesses result_;
};

}  // namespace

Accesses list_accesses(const Program& program) { return Lister(program).list(); }

}  // namespace pipefit::verifier
