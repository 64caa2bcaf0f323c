#include "partition/cost.h"

#include <algorithm>
#include <cmath>

#include "partition/kernel_samples.h"

namespace pipefit {
namespace {

// How the shape of a product sets its rate on a GPU. One set serves all cards: docs/hardware.md
// says what it was fitted to.
constexpr double kTile = 128;             // A convolution's channels are rounded up to it.
constexpr double kEdge = 13;              // The rows that are as good as idle in other tiles.
constexpr double kLongestSum = 4600;      // A longer one is dealt to several cores.
constexpr double kStridedToInput = 1.9;   // The input gradient of a strided convolution.
constexpr double kToWeight = 1.2;         // The weight gradient of a convolution.
constexpr double kWinogradChannels = 17;  // With this few, the transforms take half of the gain.
constexpr double kWinogradPixels = 780;   // Likewise, over the whole batch.

// What one side of a product's result multiplies its time by. This one is smooth, so that a larger
// micro-batch is never predicted to be slower for each example.
double with_edge(double size) { return 1 + kEdge / size; }
double in_tiles(double channels) {
  return channels > kTile / 2 ? std::ceil(channels / kTile) * kTile / channels
                              : with_edge(channels);
}

// Each result is a sum of `depth` terms.
void add_product(Effort& effort, double slowdown, double depth) {
  effort.waste = effort.flops * (slowdown - 1);
  effort.serial = 2 * std::min(depth, kLongestSum);
}

struct SizedCall {
  const Op& op;
  const Attributes& attributes;
  std::vector<Extents> inputs, outputs;
  double bytes = 0;
  Bytes element = 0;  // Of the first output.

  // A broadcast axis is read once.
  void add(std::vector<Extents>& list, const TensorType& type, const Shape& strides,
           const Bindings& sizes) {
    const Extents& shape = list.emplace_back(evaluate(type.shape, sizes));
    double own = size_of(type.dtype);
    for (size_t axis = 0; axis < shape.size(); ++axis) own *= strides[axis] == 0 ? 1 : shape[axis];
    bytes += own;
    if (outputs.size() == 1) element = size_of(type.dtype);
  }

  // Each of the three ops is, for each group, a product of two of x, the weight and y.
  void add_convolution(Effort& effort) const {
    const bool to_input = op.name == "conv2d_backward";
    const bool to_weight = op.name == "conv2d_weight_backward";
    const Extents& x = to_input ? outputs[0] : inputs[to_weight ? 1 : 0];
    const Extents& weight = to_weight ? outputs[0] : inputs[1];
    const Extents& y = to_input || to_weight ? inputs[0] : outputs[0];
    const double in = weight[1], out = in * weight[0] / x[1], taps = weight[2] * weight[3];
    const double pixels = 1.0 * y[0] * y[2] * y[3];
    const auto is_one = [&](std::string_view name) {
      return std::ranges::all_of(attributes.dims(name), [](const Dim& n) { return n == 1; });
    };
    const bool strided = !is_one("stride");
    if (to_weight) {
      add_product(effort, kToWeight * in_tiles(out) * in_tiles(in * taps), pixels);
    } else if (to_input) {
      add_product(effort, (strided ? kStridedToInput : 1) * in_tiles(in), out * taps);
    } else {
      add_product(effort, in_tiles(out), in * taps);
    }
    if (weight[2] == weight[3] && (taps == 9 || taps == 25) && !strided && is_one("dilation")) {
      // More taps share the cost of transforming the images.
      const double transforms = kWinogradChannels * (1 / in + 1 / out) * 9 / taps;
      effort.winograd = (effort.flops + effort.waste) / (1 + transforms + kWinogradPixels / pixels);
    }
  }

  // Convolutions keep float32 operands, and only plain attention reaches the tensor cores.
  double half_gain(Work::Kind kind) const {
    if (kind == Work::Kind::kMatmul) return 1;
    if (kind == Work::Kind::kConvolution) return 0.3;
    return attributes.flag("biased") || attributes.real("rate") != 0 ? 0 : 0.5;
  }

  Effort effort() const {
    if (!op.work) {
      // The statistics come before the output.
      const double reread = op.name == "batch_norm" ? element_count(inputs[0]) * element : 0;
      return {.bytes = bytes, .reread = reread, .op = op.name};
    }
    const Work work = op.work(inputs, attributes);
    Effort effort{work.flops, work.kind, work.elements ? *work.elements * element : bytes};
    effort.op = op.name;
    if (work.flops == 0) return effort;
    if (attributes.has(kFactorType)) effort.half_gain = half_gain(work.kind);
    if (work.kind == Work::Kind::kConvolution) {
      add_convolution(effort);
    } else if (op.name == "matmul") {
      const Extents& y = outputs[0];
      add_product(effort, with_edge(y[y.size() - 2]) * with_edge(y.back()), inputs[0].back());
    } else {
      effort.serial = work.flops / std::max<int64_t>(element_count(outputs[0]), 1);
    }
    return effort;
  }
};

Seconds seconds_by_table(const DeviceKind& device, const Effort& effort) {
  const double rate = device.flops * device.shares[static_cast<size_t>(effort.kind)] *
                      std::max(1.0, effort.half_gain * device.half_speedup);
  const double uncached = device.cache == 0 ? 0 : std::max(0.0, effort.bytes - device.cache);
  const double bytes = effort.bytes + 2 * uncached;
  if (device.is_cpu()) return device.launch + effort.flops / rate + bytes / device.bandwidth;

  const Seconds moving = (bytes + effort.reread) / device.bandwidth;
  if (effort.flops == 0) return device.launch + moving;
  const double saved = effort.winograd * (1 - 1 / device.winograd);
  const Seconds computing =
      (effort.flops + effort.waste - saved + device.wave * effort.serial) / rate;
  // A GPU hides most of the shorter behind the longer.
  return device.launch + std::sqrt(computing * computing + moving * moving);
}

}  // namespace

Seconds kernel_seconds(const DeviceKind& device, const Effort& effort) {
  return seconds_by_table(device, effort) *
         (device.samples ? device.samples->factor(effort.op, effort.flops, effort.bytes) : 1);
}

Effort effort_of(const Graph& graph, const Node& node, const Bindings& sizes) {
  SizedCall call{*node.op, node.attributes};
  for (const ValueId id : node.inputs)
    call.add(call.inputs, graph.value(id).type, graph.value(id).layout.strides, sizes);
  for (const ValueId id : node.outputs)
    call.add(call.outputs, graph.value(id).type, graph.value(id).layout.strides, sizes);
  return call.effort();
}

Effort effort_of(const RunKernel& kernel, const Bindings& sizes) {
  SizedCall call{*kernel.op, kernel.attributes};
  for (const Operand& in : kernel.inputs) call.add(call.inputs, in.type, in.strides, sizes);
  for (const Operand& out : kernel.outputs) call.add(call.outputs, out.type, out.strides, sizes);
  return call.effort();
}

Seconds seconds_of(const Graph& graph, const std::vector<NodeId>& nodes, const Bindings& sizes,
                   const DeviceKind& device) {
  Seconds seconds = 0;
  for (const NodeId id : nodes)
    seconds += kernel_seconds(device, effort_of(graph, graph.node(id), sizes));
  return seconds;
}

Seconds transfer_seconds(const Link& link, Bytes bytes) {
  return bytes == 0 ? 0 : link.latency + bytes / link.bandwidth;
}

Seconds all_reduce_seconds(const Link& ring, Bytes bytes, int members) {
  return 2 * (members - 1) * transfer_seconds(ring, ceil_div(bytes, members));
}

Seconds update_seconds(const DeviceKind& device, Bytes weights, const Optimizer& optimizer) {
  // The gradient is read. The weight and each state are read and written.
  const double passes = 1.0 + 2.0 * (1 + std::ssize(state_of(optimizer, {})));
  return kernel_seconds(device, {.bytes = passes * weights});
}

DeviceKind slower_of(DeviceKind a, const DeviceKind& b) {
  if (a.flops != b.flops || a.shares != b.shares || a.wave != b.wave) {
    const double flops = std::min(a.flops, b.flops);
    double wave = 0;
    for (size_t kind = 0; kind < a.shares.size(); ++kind) {
      const double of_a = a.flops * a.shares[kind], of_b = b.flops * b.shares[kind];
      const double rate = std::min(of_a, of_b);
      a.shares[kind] = rate / flops;
      wave = std::max({wave, rate * a.wave / of_a, rate * b.wave / of_b});
    }
    a.flops = flops;
    a.wave = wave;
  }
  a.bandwidth = std::min(a.bandwidth, b.bandwidth);
  a.winograd = std::min(a.winograd, b.winograd);
  a.half_speedup = std::min(a.half_speedup, b.half_speedup);
  a.launch = std::max(a.launch, b.launch);
  return a;
}

}  // namespace pipefit
