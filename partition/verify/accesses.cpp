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
  return a.buffer == b.buffer && a.type == b.type && a.offset == b.offset && a.strides == b.strides;
}

// The faults that its methods throw leave out the place, which at() adds.
class Lister {
 public:
  explicit Lister(const Program& program) : program_(program) {}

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
      at_named(kResultsPort, [&] { result_.produced.push_back(port_region(program_.results)); });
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

  // From the first element to the last.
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

  int dense_region(const Operand& operand) {
    const int region = region_of(operand);
    expect(dense(operand), "bad operand", "it must be dense");
    return region;
  }

  // An input that is given twice may be replaced in both places, if the op allows it in one.
  std::vector<size_t> replaceable_inputs(const RunKernel& kernel, size_t output) const {
    std::vector<size_t> inputs;
    for (const Op::Overwrite& allowed : kernel.op->overwrites) {
      if (allowed.output != output || allowed.input >= kernel.inputs.size()) continue;
      const Operand& replaced = kernel.inputs[allowed.input];
      if (!dense(replaced) || !dense(kernel.outputs[output])) continue;
      if (varies(program_, replaced) && replaced.offset != 0) continue;
      for (size_t input = 0; input < kernel.inputs.size(); ++input) {
        if (identical(kernel.inputs[input], replaced)) inputs.push_back(input);
      }
    }
    return inputs;
  }

  std::vector<Access> kernel_accesses(const RunKernel& kernel, Lane lane) {
    expect(lane == Lane::kCompute, "bad instruction", "kernels run on the compute lane");
    expect(!kernel.accumulate || kernel.op->accumulates, "bad instruction",
           "its op cannot accumulate");
    std::vector<Access> accesses;
    accesses.reserve(kernel.inputs.size() + kernel.outputs.size() + 1);
    for (const Operand& input : kernel.inputs) {
      accesses.push_back({.region = region_of(input), .reads = true});
    }
    for (size_t output = 0; output < kernel.outputs.size(); ++output) {
      accesses.push_back({.region = region_of(kernel.outputs[output]),
                          .reads = kernel.accumulate,
                          .writes = true,
                          .may_replace = replaceable_inputs(kernel, output)});
    }
    if (program_.workspace != kNone) {
      accesses.push_back({.region = whole(program_.workspace), .writes = true});
    }
    for (const Access& access : accesses) {
      expect(program_.buffers[result_.regions[access.region].buffer].space == Space::kDevice,
             "bad operand", "kernels use device buffers only");
    }
    return accesses;
  }

  std::vector<Access> accesses_of(const Instruction& instruction) {
    using List = std::vector<Access>;
    const auto read = [&](const Operand& data) {
      return Access{.region = dense_region(data), .reads = true};
    };
    const auto write = [&](const Operand& data) {
      return Access{.region = dense_region(data), .writes = true};
    };
    return std::visit(
        Overloaded{
            [&](const RunKernel& k) { return kernel_accesses(k, instruction.lane); },
            [&](const Copy& c) {
              expect(c.from.type.bytes(program_.largest) == c.to.type.bytes(program_.largest),
                     "bad instruction", "its two sides differ in size");
              return List{read(c.from), write(c.to)};
            },
            [&](const Send& s) { return List{read(s.data)}; },
            [&](const Receive& r) { return List{write(r.data)}; },
            [&](const AllReduce& a) {
              return List{{.region = dense_region(a.data), .reads = true, .writes = true}};
            },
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
               program_.buffers[port.buffer].copies >= program_.micro_batches,
           "bad port", "it needs a copy for each micro-batch");
  }

  void add_weight(const StoredWeight& weight) {
    region_of(weight.data);
    expect(program_.buffers[weight.data.buffer].lifetime == Lifetime::kRun, "bad operand",
           "a weight must last for the whole run");
    if (weight.gradient.buffer != kNone) result_.produced.push_back(region_of(weight.gradient));
  }

  const Program& program_;
  std::map<Region, int> numbers_;
  Accesses result_;
};

}  // namespace

Accesses list_accesses(const Program& program) { return Lister(program).list(); }

}  // namespace pipefit::verifier
