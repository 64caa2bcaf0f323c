#pragma once

// The contract between the planner and the runtime: all that one device does in a training step
// or in the evaluation of a batch, with every byte placed.

#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ir/model.h"

namespace pipefit {

using BufferId = int;
using BodyId = int;

// Every copy of every buffer starts at a multiple of this.
inline constexpr Bytes kAlignment = 256;

// A queue of work that runs in order, beside the other lanes. On a GPU it is a stream.
enum class Lane {
  kCompute,
  kTransfer,
  kCopy,  // Between the device and the host, while kernels run.
  kHost,  // Kernels that the host's processor runs.
};
inline constexpr int kLaneCount = 4;

enum class Space {
  kDevice,  // The arena.
  kPinned,  // Host memory that the device can copy from and to.
};

// How long the contents of a buffer matter.
enum class Lifetime {
  kRun,         // Valid when a step starts, and must be when it ends.
  kStep,        // Written in the step, for all its micro-batches or for none.
  kMicroBatch,  // Written in the step, for the micro-batch of the task that writes it.
};

// For reports.
enum class Purpose { kWeights, kGradients, kOptimizer, kActivations };

// The memory of one tensor, or of many that lie side by side. Buffers that are never live at the
// same time may overlap. So may an output and an input of a kernel whose op allows it, exactly.
struct Buffer {
  std::string name;
  ValueId value = kNone;  // What it holds, if that is one value of the training graph.
  Space space = Space::kDevice;
  Lifetime lifetime = Lifetime::kMicroBatch;
  Purpose purpose = Purpose::kActivations;
  Bytes size = 0;
  Bytes offset = 0;
  int copies = 1;  // For micro-batches in flight together.
  Bytes stride = 0;

  Bytes address(int micro_batch) const { return offset + stride * (micro_batch % copies); }

  // Weights and optimizer state, wherever they are. The ports last for the run too, but are not.
  bool is_state() const {
    return lifetime == Lifetime::kRun &&
           (space == Space::kDevice || purpose != Purpose::kActivations);
  }
};

// A tensor within a buffer. Offset and strides count elements. Sizes are bound at run time, to
// those of the task's micro-batch.
struct Operand {
  BufferId buffer = kNone;
  TensorType type;
  Dim offset;
  Shape strides;
  int64_t replica_step = 0;  // Replica number r adds r times this to the offset.

  bool operator==(const Operand&) const = default;
};

// A ring of events, of which a micro-batch uses one.
struct Event {
  int first = 0;
  int copies = 1;

  int index(int micro_batch) const { return first + micro_batch % copies; }
};

// On the compute lane, with operands in the arena; or on the host lane, with operands in pinned
// memory. The kernel may use the program's workspace for that lane while it runs.
struct RunKernel {
  const Op* op = nullptr;
  Attributes attributes;
  std::vector<Operand> inputs, outputs;
  bool accumulate = false;  // Adds to the output, and so also reads it.
  std::string path;         // The user's name for the layer.
};

// The operands of copies, transfers and collectives are dense.
struct Copy {
  Operand from, to;
};

// To and from a stage of the same replica. There are no tags: the n-th send meets the n-th receive,
// and both lanes may block until they have met.
struct Send {
  Operand data;
  StageId to = 0;
};
struct Receive {
  Operand data;
  StageId from = 0;
};

// Sums in place over these stages (ascending, and including this one), in all replicas or only in
// this one. The lane may block until all have arrived. Every member gets the same bits.
//
// A half is over the replicas of one stage, and takes the data as one equal part for each of them.
struct AllReduce {
  enum class Half {
    kBoth,
    kScatter,  // Each replica gets the sum of its own part. Its other parts are left undefined.
    kGather,   // Each replica's own part goes to all the others.
  };

  Operand data;
  std::vector<StageId> stages;
  bool all_replicas = false;
  Half half = Half::kBoth;
};

// As CUDA's events: a Wait holds its lane until the latest Record of that event that was issued
// before it has been reached. If there is none in this step, it does not wait.
struct Record {
  Event event;
};
struct Wait {
  Event event;
};

struct Instruction {
  Lane lane = Lane::kCompute;
  std::variant<RunKernel, Copy, Send, Receive, AllReduce, Record, Wait> action;
};

struct Body {
  std::string name;
  // If so, it sees its micro-batch's sizes, and only its events run when that has no examples.
  // Otherwise its sizes are fixed and its task has micro-batch 0.
  bool per_micro_batch = true;
  std::vector<Instruction> instructions;
  // Only such a body writes to weights or optimizer state. Its task ends the step, and a trial
  // stops before it.
  bool updates = false;
  bool only_in_trial = false;  // It gathers gradients of which a step needs only a part.
};

struct Task {
  BodyId body = 0;
  int micro_batch = 0;
};

// A pinned buffer that the host fills before a step, or reads after it.
struct Port {
  std::string name;
  TensorType type;
  BufferId buffer = kNone;
};

// Ports besides the model's inputs and kRandomStateInput, which have a copy for each micro-batch.
inline constexpr const char* kSettingsPort = "<update settings>";  // In: see ir/ops/update.h.
inline constexpr const char* kExamplesPort = "<examples>";         // In: how many the step has.
inline constexpr const char* kLossScalePort = "<loss scale>";  // In, for float16. All copies alike.
inline constexpr const char* kResultsPort = "<results>";       // Out, the same on every rank.
enum ResultIndex { kLossResult, kSquaredNormResult, kResultCount };
// An evaluation's results are instead the totals of TrainingGraph::tallies.

// In, for each micro-batch: the gradient of one of Model::outputs. It is filled at the pause.
std::string gradient_port(size_t output);
bool is_gradient_port(std::string_view name);

// A tensor that the optimizer keeps for a weight. It lies densely from element `offset` of its
// buffer on. If it is sharded, the offset is into the replicas' buffers laid end to end.
struct StoredState {
  std::string name;  // PyTorch's, such as "exp_avg".
  TensorType type;
  BufferId buffer = kNone;
  int64_t offset = 0;
  bool sharded = false;
};

// A weight that this stage holds.
struct StoredWeight {
  std::string name;
  std::vector<std::string> aliases;
  Initializer initializer;
  Operand data;
  // The global batch's, before clipping, once a trial ends; or a step, if no body is only_in_trial.
  // No buffer if frozen.
  Operand gradient;
  bool owned = true;      // Of the stages that hold a tied weight, the first owns it.
  bool saved = true;      // False for a constant.
  int64_t increment = 0;  // See Weight. The host keeps count.
  bool changes = true;    // Whether a step's update writes to it.
  std::vector<StoredState> state;
};

// The replicas of a stage all run the same program. Both spaces start as zeros. A step issues the
// instructions of its tasks in order, each to its lane, and ends when all lanes are idle.
//
// A stage's evaluation is a second program in the same two spaces. The buffers that are state
// lie at the same places in both, and the evaluation only reads them.
struct Program {
  StageId stage = 0;
  int micro_batches = 1;
  int replicas = 1;

  // The buffers are made for all sizes between these two that meet the conditions. A dimension that
  // `smallest` leaves out does not vary.
  Bindings largest, smallest;
  std::vector<Condition> conditions;

  Bytes arena_bytes = 0;
  Bytes pinned_bytes = 0;
  int event_count = 0;
  std::vector<Buffer> buffers;
  BufferId workspace = kNone;
  BufferId host_workspace = kNone;  // Set if any kernel runs on the host lane.

  std::vector<Body> bodies;
  std::vector<Task> step;

  std::vector<Port> inputs;
  Port results;
  std::vector<StoredWeight> weights;

  // Those of Model::outputs that this stage makes, by their place, with a copy for each
  // micro-batch.
  std::map<size_t, Port> outputs;
  // If the model has outputs, the ports hold them once this many tasks have ended. No rank needs a
  // later task of another to get that far.
  int pause = kNone;
};

// One line, for messages.
std::string describe(const Program& program, const Instruction& instruction);

// All of it, for people and for comparing the plans of two ranks.
std::string listing(const Program& program);

}  // namespace pipefit
