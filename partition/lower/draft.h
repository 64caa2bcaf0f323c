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

  // The buffers that only the compute lane uses, and only from their first write to their last
  // read within one micro-batch. They may share bytes. All others get bytes of their own.
  std::vector<BufferId> temporaries;

  SizeSpace sizes;                              // The program's, without its conditions.
  std::map<std::string, Bytes> searched_sizes;  // By type, for those that took a search.

  // A buffer of its own, big enough for `type` at all sizes.
  BufferId add_buffer(Buffer buffer, const TensorType& type);
  BufferId add_temporary(std::string name, const TensorType& type);
  Operand add_total(std::string name, const TensorType& type);

  // The pinned buffer of an input port, made on first use.
  Operand input_port(const std::string& name, const TensorType& type, int copies);

  Event add_event(int copies = 1);
  BodyId add_body(Body body);
  void run_once(Body body);  // Adds it, and a task for it at the end of the step.
};

// All of a dense tensor that starts `offset` elements into a buffer.
Operand dense_operand(BufferId buffer, const TensorType& type, int64_t offset = 0);

// Appends what makes lane `later` wait for all that lane `earlier` has been given.
void hand_over(Draft& draft, Body& body, Lane earlier, Lane later);

}  // namespace pipefit
