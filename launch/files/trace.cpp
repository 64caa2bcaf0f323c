#include "launch/files/trace.h"

#include <fmt/format.h>

#include <map>

#include "ir/file/json_text.h"
#include "ir/op.h"
#include "ir/overloaded.h"
#include "launch/files/text_file.h"
#include "launch/host.h"
#include "launch/ranks.h"

namespace pipefit {
namespace {

// Beyond its share of this, a rank leaves out the kernels and keeps the tasks.
constexpr size_t kMostBytes = 256 * kMiB;

// Each lane's tasks lie above its instructions.
constexpr std::array<std::string_view, kLaneCount> kLaneNames = {"compute", "transfer", "host copy",
                                                                 "host compute"};
constexpr int kStepThread = 1;
int thread_of(Lane lane) { return 2 + static_cast<int>(lane); }

std::string_view name_of(const Instruction& instruction) {
  return std::visit(Overloaded{[](const RunKernel& kernel) { return kernel.op->name; },
                               [](const Send&) { return std::string_view("send"); },
                               [](const Receive&) { return std::string_view("receive"); },
                               [](const AllReduce&) { return std::string_view("all-reduce"); },
                               [](const auto&) { return std::string_view("copy"); }},
                    instruction.action);
}

}  // namespace

Trace::Trace(World& world) : world_(world) {
  world.all_gather("");
  origin_ = steady_seconds();
}

void Trace::name(std::string_view what, int thread, std::string_view text) {
  events_ += fmt::format(R"(,{}{{"ph":"M","pid":{},"tid":{},"name":"{}","args":{{"name":{}}}}})",
                         "\n", world_.rank() + 1, thread, what, json::quoted(text));
}

// Whole nanoseconds keep a slice within the one above it.
void Trace::add(int thread, std::string_view name, Seconds start, Seconds end,
                std::string_view args) {
  const int64_t first = std::llround((start - origin_) * 1e9);
  const int64_t last = std::llround((end - origin_) * 1e9);
  events_ += fmt::format(
      R"(,{}{{"ph":"X","pid":{},"tid":{},"name":{},"ts":{:.3f},"dur":{:.3f},"args":{}}})", "\n",
      world_.rank() + 1, thread, json::quoted(name), first * 1e-3, (last - first) * 1e-3, args);
}

void Trace::add_step(const Program& program, int64_t number, Seconds start, Seconds end,
                     const std::vector<TimedWork>& work) {
  if (events_.empty()) {
    name("process_name", 0,
         fmt::format("rank {}: stage {} on {}", world_.rank(), program.stage, host_name()));
    name("thread_name", kStepThread, "steps");
    for (int lane = 0; lane < kLaneCount; ++lane)
      name("thread_name", thread_of(static_cast<Lane>(lane)), kLaneNames[lane]);
  }
  add(kStepThread, fmt::format("step {}", number), start, end, "{}");

  std::map<std::pair<Lane, int>, std::vector<TimedWork>> tasks;
  std::array<Seconds, kLaneCount> free{};
  for (TimedWork piece : work) {
    // A GPU's clock rounds, which can make neighbours overlap.
    Seconds& until = free[static_cast<size_t>(piece.site.lane)];
    piece.start = std::max(piece.start, until);
    until = piece.end = std::max(piece.end, piece.start);
    tasks[{piece.site.lane, piece.site.task}].push_back(piece);
  }
  const bool has_room = events_.size() < kMostBytes / world_.size();
  for (const auto& [place, pieces] : tasks) {
    const Task& task = program.step[place.second];
    const Body& body = program.bodies[task.body];
    json::Object args;
    if (body.per_micro_batch) args.add("micro_batch", task.micro_batch + 1);
    add(thread_of(place.first), body.name, pieces.front().start, pieces.back().end, args.line());
    for (size_t i = 0; has_room && i < pieces.size(); ++i) {
      const Instruction& instruction = body.instructions[pieces[i].site.instruction];
      add(thread_of(place.first), name_of(instruction), pieces[i].start, pieces[i].end,
          json::Object().add_text("call", describe(program, instruction)).line());
    }
  }
}

// The ranks take turns, so that only the first ever has more than two parts.
void Trace::write(const std::string& path) {
  std::string all;
  for (Rank turn = 0; turn < world_.size(); ++turn) {
    const std::string part = world_.all_gather(turn == world_.rank() ? events_ : "")[turn];
    if (world_.rank() == 0) all += part;
  }
  together(world_, [&] {
    if (world_.rank() > 0) return;
    if (!all.empty()) all.erase(0, 1);
    write_text_file(path, R"({"displayTimeUnit":"ms","traceEvents":[)" + all + "\n]}\n");
  });
}

}  // namespace pipefit
