#include "partition/search/profile.h"

#include <algorithm>
#include <numeric>

#include "ir/program.h"

namespace pipefit {
namespace {

struct Launch {
  const Node* node;
  int block;
  bool stores;  // Its outputs take memory.
};

// The kernels of one micro-batch on one device.
std::vector<Launch> launches_in_order(const Problem& problem) {
  std::vector<Launch> launches;
  const auto append = [&](const std::vector<NodeId>& nodes, int block) {
    for (const NodeId id : nodes) {
      launches.push_back(
          {&problem.training.graph.node(id), block, problem.training.adds_to[id] == kNone});
    }
  };
  const Chain& chain = problem.chain;
  for (int block = 0; block < chain.size(); ++block) append(chain.blocks[block].forward, block);
  for (int block = chain.size(); block-- > 0;) append(chain.blocks[block].backward, block);
  return launches;
}

// For each block, the most bytes that are live during one of its kernels.
std::vector<Bytes> live_peaks(const Problem& problem, const std::vector<Bytes>& bytes) {
  const Graph& graph = problem.training.graph;
  const std::vector<Launch> launches = launches_in_order(problem);
  std::vector<int> first(bytes.size(), kNone), last(bytes.size(), kNone);
  for (int time = 0; time < std::ssize(launches); ++time) {
    const auto touch = [&](ValueId id) {
      const ValueId storage = graph.storage_of(id);
      if (first[storage] == kNone) first[storage] = time;
      last[storage] = time;
    };
    std::ranges::for_each(launches[time].node->inputs, touch);
    if (launches[time].stores) std::ranges::for_each(launches[time].node->outputs, touch);
  }
  std::vector<Bytes> change(launches.size() + 1);
  for (size_t id = 0; id < bytes.size(); ++id) {
    if (first[id] == kNone) continue;
    change[first[id]] += bytes[id];
    change[last[id] + 1] -= bytes[id];
  }

  std::vector<Bytes> peaks(problem.chain.size());
  Bytes live = 0;
  for (int time = 0; time < std::ssize(launches); ++time) {
    live += change[time];
    const Node& node = *launches[time].node;
    Bytes overwritten = 0;
    for (const Op::Overwrite& pair : node.op->overwrites) {
      if (pair.input >= node.inputs.size()) continue;
      const ValueId input = graph.storage_of(node.inputs[pair.input]);
      if (launches[time].stores && last[input] == time &&
          bytes[input] == bytes[node.outputs[pair.output]]) {
        overwritten = bytes[input];
      }
    }
    Bytes& peak = peaks[launches[time].block];
    peak = std::max(peak, live - overwritten);
  }
  return peaks;
}

}  // namespace

void PairSums::finish() {
  for (int row = 1; row < size_; ++row) {
    Bytes in_row = 0;
    for (int column = 1; column < size_; ++column) {
      in_row += sums_[row * size_ + column];
      sums_[row * size_ + column] = sums_[(row - 1) * size_ + column] + in_row;
    }
  }
}

Bytes PairSums::sum(BlockRange first, BlockRange second) const {
  const auto rows_before = [&](int row) {
    return sums_[row * size_ + second.end] - sums_[row * size_ + second.begin];
  };
  return rows_before(first.end) - rows_before(first.begin);
}

MemoryProfile::MemoryProfile(const Problem& problem, int64_t examples)
    : blocks_(problem.chain.size()),
      weights_(blocks_),
      trainable_(blocks_),
      hops_(blocks_),
      returns_(blocks_) {
  add_weights(problem);
  add_activations(problem, problem.job.sizes(examples));
  for (PairSums* sums : {&weights_, &trainable_, &hops_, &returns_}) sums->finish();
}

// Each use of a weight adds it, and each pair of consecutive uses takes it off again.
void MemoryProfile::add_weights(const Problem& problem) {
  const TrainingGraph& training = problem.training;
  for (size_t weight = 0; weight < training.weights.size(); ++weight) {
    const Bytes bytes =
        round_up(training.graph.value(training.weights[weight].value).type.bytes({}), kAlignment);
    const auto add = [&](int first, int second, Bytes amount) {
      // A running average comes with a total of its size.
      weights_.add(first, second,
                   amount * (training.drives[weight].kind == Drive::Kind::kAverage ? 2 : 1));
      if (training.drives[weight].kind == Drive::Kind::kGradient)
        trainable_.add(first, second, amount);
    };
    int previous = kNone;
    for (const int block : blocks_of_weight(training, problem.chain, weight)) {
      add(block, block, bytes);
      if (previous != kNone) add(previous, block, -bytes);
      previous = block;
    }
  }
}

void MemoryProfile::add_activations(const Problem& problem, const Bindings& sizes) {
  const Graph& graph = problem.training.graph;
  std::vector<Bytes> bytes(graph.value_count());
  kept_before_.assign(blocks_ + 1, 0);
  for (ValueId id = 0; id < graph.value_count(); ++id) {
    const Usage& usage = problem.chain.usage[id];
    const Role role = graph.value(id).role;
    if (usage.in_evaluation || role == Role::kWeight || role == Role::kTotal) continue;
    const bool loaded = usage.producer == kNone;  // An input, or rebuilt.
    if (loaded && usage.blocks.empty()) continue;
    bytes[id] = round_up(graph.value(id).type.bytes(sizes), kAlignment);
    if (usage.is_gradient) continue;
    int holder = loaded ? usage.blocks.front() : usage.producer;
    if (usage.read_in_backward) kept_before_[holder + 1] += bytes[id];
    if (loaded) continue;
    for (const int reader : usage.blocks) {
      if (reader != holder) hops_.add(holder, reader, bytes[id]);
      if (reader != holder && usage.has_gradient) returns_.add(holder, reader, bytes[id]);
      holder = reader;
    }
  }
  std::partial_sum(kept_before_.begin(), kept_before_.end(), kept_before_.begin());
  peaks_ = live_peaks(problem, bytes);
}

TimeProfile::TimeProfile(const Problem& problem, int64_t examples, const DeviceKind& device) {
  const Graph& graph = problem.training.graph;
  const Bindings sizes = problem.job.sizes(examples);
  for (const Block& block : problem.chain.blocks) {
    const Seconds forward = seconds_of(graph, block.forward, sizes, device);
    forward_.push_back(forward_.back() + forward);
    both_.push_back(both_.back() + forward + seconds_of(graph, block.backward, sizes, device));
  }
}

}  // namespace pipefit
