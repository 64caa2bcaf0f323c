#pragma once

// Predicted times. They steer the search and are reported as predictions; no promise rests on them.

#include "ir/graph.h"
#include "ir/op.h"
#include "ir/optimizer.h"
#include "ir/program.h"
#include "partition/hardware.h"

namespace pipefit {

// What one kernel does, on any device.
struct Effort {
  double flops = 0;
  Work::Kind kind = Work::Kind::kMatmul;
  double bytes = 0;

  // What only a GPU pays or gains, in flops.
  double waste = 0;     // Spent on the edges of tiles, and on the other overheads of its shape.
  double serial = 0;    // Of one result, which more cores do not shorten.
  double winograd = 0;  // The part of the flops and the waste that fast algorithms shrink.
  double reread = 0;    // In bytes: an operand that takes a second pass.

  double half_gain = 0;  // How much of DeviceKind::half_speedup it gets.

  std::string_view op;  // If it is one kernel of the graph.
};

Effort effort_of(const Graph& graph, const Node& node, const Bindings& sizes);
Effort effort_of(const RunKernel& kernel, const Bindings& sizes);  // The same as its node's.

Seconds kernel_seconds(const DeviceKind& device, const Effort& effort);
Seconds seconds_of(const Graph& graph, const std::vector<NodeId>& nodes, const Bindings& sizes,
                   const DeviceKind& device);

Seconds transfer_seconds(const Link& link, Bytes bytes);
Seconds all_reduce_seconds(const Link& ring, Bytes bytes, int members);  // Either half takes half.

// The update's kernels alone, for that many bytes of weights.
Seconds update_seconds(const DeviceKind& device, Bytes weights, const Optimizer& optimizer);

// A device that is nowhere faster than either. Replicas move at the pace of their slowest.
DeviceKind slower_of(DeviceKind a, const DeviceKind& b);

}  // namespace pipefit
