#include "partition/cost.h"

#include <algorithm>

namespace pipefit {

Seconds kernel_seconds(const DeviceKind& device, const Effort& effort) {
  const double share = device.shares[static_cast<size_t>(effort.kind)];
  const double uncached = device.cache == 0 ? 0 : std::max(0.0, effort.bytes - device.cache);
  return device.launch + effort.flops / (device.flops * share) +
         (effort.bytes + 2 * uncached) / device.bandwidth;
}

Effort effort_of(const Graph& graph, const Node& node, const Bindings& sizes) {
  double bytes = 0;
  for (const auto* operands : {&node.inputs, &node.outputs}) {
    for (const ValueId id : *operands) {
      // A broadcast view is larger than its storage, and a slice is smaller.
      const Value& value = graph.value(id);
      const Bytes own = value.type.bytes(sizes);
      const ValueId storage = value.layout.storage;
      bytes += storage == id ? own : std::min(own, graph.value(storage).type.bytes(sizes));
    }
  }
  if (!node.op->work) return {.bytes = bytes};

  std::vector<Extents> inputs;
  inputs.reserve(node.inputs.size());
  for (const ValueId id : node.inputs)
    inputs.push_back(evaluate(graph.value(id).type.shape, sizes));
  const Work work = node.op->work(inputs, node.attributes);
  if (work.elements) bytes = *work.elements * size_of(graph.value(node.outputs[0]).type.dtype);
  return {work.flops, work.kind, bytes};
}

Seconds seconds_of(const Graph& graph, const std::vector<NodeId>& nodes, const Bindings& sizes,
                   const DeviceKind& device) {
  Seconds seconds = 0;
  for (const NodeId id : nodes)
    seconds += kernel_seconds(device, effort_of(graph, graph.node(id), sizes));
  return seconds;
}

Seconds transfer_seconds(const DeviceKind& device, Bytes bytes) {
  return bytes == 0 ? 0 : device.link_latency + bytes / device.link_bandwidth;
}

Seconds all_reduce_seconds(const DeviceKind& device, Bytes bytes, int members) {
  return 2 * (members - 1) * transfer_seconds(device, ceil_div(bytes, members));
}

Seconds update_seconds(const DeviceKind& device, Bytes weights, const Optimizer& optimizer) {
  // The gradient is cleared and read twice. The weight and each state are read and written.
  const double passes = 3.0 + 2.0 * (1 + std::ssize(state_names(optimizer)));
  return kernel_seconds(device, {.bytes = passes * weights});
}

DeviceKind slower_of(DeviceKind a, const DeviceKind& b) {
  for (const auto rate :
       {&DeviceKind::flops, &DeviceKind::bandwidth, &DeviceKind::link_bandwidth}) {
    a.*rate = std::min(a.*rate, b.*rate);
  }
  for (size_t kind = 0; kind < a.shares.size(); ++kind)
    a.shares[kind] = std::min(a.shares[kind], b.shares[kind]);
  a.launch = std::max(a.launch, b.launch);
  a.link_latency = std::max(a.link_latency, b.link_latency);
  return a;
}

}  // namespace pipefit
