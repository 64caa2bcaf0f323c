#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/program.h"
#include "ir/size_space.h"

namespace pipefit {

// A program whose buffers have no addresses yet.
struct Draft {
  Program program;

  // The buffers that matter only from their first write to their last read within one micro-batch.
  // They may share bytes, and all others get bytes of their own. Another lane may use one only
  // after waiting for the compute lane, which must wait for it in turn before the body ends.
  std::vector<BufferId> temporaries;

  SizeSpace sizes;                              // The program's, without its conditions.
  std::map<std::string, Bytes> searched_sizes;  // By type, for those that took a search.

  // See prepare.h.
  struct Preparation {
    Bytes room = 0;  // That is left for its results.
    bool packs_panels = false;
    Body body{.name = "prepare the weights", .per_micro_batch = false};
  };
  Preparation preparation;

  // A buffer of its own, big enough for `type` at all sizes.
  BufferId add_buffer(Buffer buffer, const TensorType& type);
  BufferId add_temporary(std::string name, const TensorType& type, Space space = Space::kDevice);
  Operand add_total(std::string name, const TensorType& type);

  void add_host_workspace();  // Unless it has one.

  bool is_on_host(const Operand& operand) const {
    return program.buffers[operand.buffer].space == Space::kPinned;
  }

  // The pinned buffer of an input port, made on first use.
  Operand input_port(const std::string& name, const TensorType& type, int copies);

  Event add_event(int copies = 1);
  BodyId add_body(Body body);
  void run_once(Body body);  // Adds it, and a task for it at the end of the step.
};

// All of a dense tensor that starts `offset` elements into a buffer.
Operand dense_operand(BufferId buffer, const TensorType& type, int64_t offset = 0);

RunKernel zeroing(const Operand& dense);
RunKernel conversion(const Operand& from, const Operand& to,
                     const std::string& path);  // Of floats.

// Appends a Record of a new event.
Event record(Draft& draft, Body& body, Lane lane);

// Appends what makes lane `later` wait for all that lane `earlier` has been given.
void hand_over(Draft& draft, Body& body, Lane earlier, Lane later);

}  // namespace pipefit
