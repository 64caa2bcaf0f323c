#include "launch/session/session.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <future>

#include "ir/text.h"
#include "launch/divergence.h"
#include "launch/files/report_file.h"
#include "launch/files/run_paths.h"
#include "launch/ranks.h"
#include "runtime/transport/gather.h"

namespace pipefit {
namespace {

constexpr std::chrono::seconds kLongestClosing{10};

// The files' weights, and zeros in place of those that the caller is about to write.
class StartingWeights : public WeightSource {
 public:
  StartingWeights(const WeightSource& files, const std::set<std::string>& given,
                  const std::atomic<bool>& cancelled)
      : files_(files), given_(given), cancelled_(cancelled) {}

  bool read(const StoredWeight& weight, Bytes offset, std::span<std::byte> out) const override {
    if (!cancelled_ && !given_.contains(weight.name)) return files_.read(weight, offset, out);
    std::ranges::fill(out, std::byte{0});
    return true;
  }

 private:
  const WeightSource& files_;
  const std::set<std::string>& given_;
  const std::atomic<bool>& cancelled_;
};

OpenedWeights open_others(Model model, const ModelOrigin& origin, const SessionOptions& options) {
  std::erase_if(model.weights, [&](const Weight& weight) {
    return options.given.contains(model.graph.value(weight.value).name);
  });
  return open_weights(model, origin, options.job.weights);
}

std::vector<double> numbers_of(const StepResult& result) {
  return {result.loss, result.gradient_norm, result.loss_scale.value_or(0),
          static_cast<double>(result.skipped_in_a_row)};
}

StepResult step_of(const std::vector<double>& numbers) {
  return {.loss = numbers.at(0),
          .gradient_norm = numbers.at(1),
          .loss_scale = numbers.at(2) > 0 ? std::optional(numbers[2]) : std::nullopt,
          .skipped_in_a_row = static_cast<int>(numbers.at(3))};
}

std::vector<double> numbers_of(const EvaluationTotals& totals) {
  std::vector<double> numbers = {totals.correct, totals.counted};
  for (const auto& term : totals.terms) numbers.insert(numbers.end(), {term.sum, term.count});
  return numbers;
}

EvaluationTotals totals_of(const std::vector<double>& numbers, int64_t examples) {
  EvaluationTotals totals{.correct = numbers.at(0), .counted = numbers.at(1), .examples = examples};
  for (size_t i = 2; i < numbers.size(); i += 2)
    totals.terms.push_back({numbers[i], numbers[i + 1]});
  return totals;
}

// The message of what `check` rejects, or else empty.
std::string fault_in(const std::function<void()>& check) {
  try {
    check();
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

Bytes size_of_weight(const Model& model, const std::string& name) {
  for (const Weight& weight : model.weights) {
    const Value& value = model.graph.value(weight.value);
    if (value.name == name) return value.type.bytes({});
  }
  reject("{} has no weight {}.", model.name, name);
}

}  // namespace

Session::Session(OpenedModel opened, const SessionOptions& options,
                 const std::atomic<bool>& cancelled)
    : process_(getpid()),
      processes_(Processes::launched()),
      total_steps_(options.steps),
      saving_(options.saving),
      note_(opened.note) {
  const auto lock = processes_->meet(
      {"Trainer()",
       {"the model " + opened.model.name, fmt::format("batch={}", options.job.job.batch),
        fmt::format("seed={}", options.job.job.seed),
        counted(std::ssize(options.given), "weight") + " in memory",
        saving_.out.empty() ? "no out" : "out", fmt::format("resume={}", saving_.resume),
        fmt::format("save_every={}", saving_.every.value_or(0))}});
  number_ = processes_->next_number();
  World& world = processes_->world();
  world.set_timeout(options.job.timeout);
  check_report_path(options.job, world);
  request_ = read_request(std::move(opened), options.job, Intent::kRun, world);
  OpenedWeights& weights = request_.weights;
  together(world, [&] {
    rules_.emplace(model(), job(), Wording::kPython);
    weights = open_others(model_to_load(request_, options.job.weights), request_.origin, options);
    check_run_paths({.saving = saving_}, request_);
  });
  note_ += weights.note;
  require_same(world, "its weights' files", weights.source->account());

  auto team = std::make_unique<Team>(request_, processes_);
  plan_ = printed(team->report(), options.job, world);
  if (!team->report().plan.fits()) return;
  const auto stop_if_cancelled = [&] {
    if (cancelled) fail("the start was interrupted.");
  };
  together(world, stop_if_cancelled);
  team->start(StartingWeights(*weights.source, options.given, cancelled), saving_,
              job_facts(job().learning_rate.peak), stop_if_cancelled);
  if (const std::optional<RunFolder>& folder = team->folder()) {
    note_ += folder->warnings();
    is_resumed_ = folder->saved_step().has_value();
    steps_taken_ = folder->saved_step().value_or(0);
  }
  team_ = std::move(team);
}

Session::Turn Session::take_turn(std::string_view name, Call call) {
  if (getpid() != process_) {
    fail("a Trainer works only in the process that made it, and this is a fork of that one.");
  }
  Turn turn{std::unique_lock(mutex_)};
  if (!team_) fail("this Trainer is closed.");
  call.name = fmt::format("{} of Trainer {}", name, number_);
  turn.processes = processes_->meet(call);
  return turn;
}

Call Session::call_with(const HostTensors& tensors, Batch& batch) const {
  Call call;
  call.fault = fault_in([&] {
    batch = batch_of(model(), job(), tensors);
    rules_->check(batch.dims, batch.size);
  });
  if (processes_->size() > 1) call.facts = facts_of(tensors);
  return call;
}

// The watchdog can then say where in the step a rank is.
std::vector<double> Session::in_step(const std::function<std::vector<double>(Trainer&)>& work) {
  const int64_t number = steps_taken_ + 1;
  return team_->on_trainers([&](Trainer& trainer) {
    std::optional<RankActivity::Scope> scope;
    if (processes_->size() > 1)
      scope.emplace(processes_->world().activity(), [&] { return trainer.doing_in_step(number); });
    return work(trainer);
  });
}

void Session::forward(Trainer::Occasion occasion, const HostTensors& tensors,
                      const MakeRoom& make_room) {
  Batch batch;
  Call call = call_with(tensors, batch);
  call.facts.push_back(
      std::array{"a step", "a check", "an evaluation"}.at(static_cast<size_t>(occasion)));
  const Turn turn = take_turn("the forward pass", call);
  has_gradients_ = false;
  in_step([&](Trainer& trainer) {
    trainer.forward(occasion, steps_taken_ + 1, batch);
    return std::vector<double>();
  });
  const std::vector<ValueId>& outputs =
      occasion == Trainer::Occasion::kEvaluation ? model().evaluation.outputs : model().outputs;
  for (size_t place = 0; place < outputs.size(); ++place) {
    const TensorType& type = model().graph.value(outputs[place]).type;
    const Extents shape = pipefit::evaluate(type.shape, job().sizes(batch.size, batch.dims));
    team_->read_output(occasion, place, batch, make_room(type.dtype, shape));
  }
}

void Session::add_loss(HostLoss& given, Batch& batch) {
  if (model().outputs.empty()) return;
  team_->agree_on(std::as_writable_bytes(std::span(&given.loss, 1)));
  std::map<std::string, std::span<std::byte>> gradients;
  for (size_t place = 0; place < model().outputs.size(); ++place) {
    const TensorType& type = model().graph.value(model().outputs[place]).type;
    if (!is_float(type.dtype)) continue;
    const std::span<std::byte> rows = gradients[gradient_port(place)] = given.gradients[place];
    if (std::ssize(rows) != type.bytes(job().sizes(batch.size, batch.dims)))
      fail("output {} has no gradient of its size", place);
    team_->agree_on(rows);
  }
  batch.loss = given.loss;
  batch.read = [gradients, others = std::move(batch.read)](
                   const std::string& input, int64_t example, std::span<std::byte> out) {
    if (const auto found = gradients.find(input); found != gradients.end()) {
      std::ranges::copy(found->second.subspan(example * out.size(), out.size()), out.begin());
    } else {
      others(input, example, out);
    }
  };
}

StepResult Session::step(const HostTensors& tensors, double peak_rate, HostLoss given) {
  Batch batch;
  Call call = call_with(tensors, batch);
  LearningRate rate = job().learning_rate;
  rate.peak = peak_rate;
  call.facts.push_back(fmt::format("lr={}", rate.peak));
  call.facts.push_back(fmt::format("the schedule {}/{}/{}", rate.warmup_steps,
                                   static_cast<int>(rate.decay), total_steps_));
  const Turn turn = take_turn("step()", call);
  const int64_t number = steps_taken_ + 1;
  add_loss(given, batch);
  const StepResult result = step_of(in_step([&](Trainer& trainer) {
    return numbers_of(trainer.step(number, rate.at(number, total_steps_), batch));
  }));
  steps_taken_ = number;
  has_gradients_ = std::ranges::all_of(team_->report().plan.programs, steps_leave_gradients);
  if (result.skipped_in_a_row >= kMostSkippedInARow) {
    has_gradients_ = false;
    fail("{}", team_->on_ranks([&](Team::Member& member) {
      return divergence_message(*member.world, request_, number, result,
                                member.trainer ? member.trainer->diagnose(number, batch) : "");
    }));
  }
  save_is_due_ |= saving_.every && number % *saving_.every == 0;
  if (save_is_due_ && result.is_finite()) save_in_turn(peak_rate);
  return result;
}

JobFacts Session::job_facts(double peak_rate) const {
  JobFacts facts = facts_of(request_, total_steps_);
  set_rates(facts, job(), peak_rate);
  return facts;
}

std::string Session::save_in_turn(double peak_rate) {
  if (saving_.out.empty()) reject("there is no folder to save in. Give Trainer one as --out.");
  save_is_due_ = false;
  const JobFacts job = job_facts(peak_rate);
  return team_->on_ranks([&](Team::Member& member) {
    return member.folder.value().save(steps_taken_, job, member.trainer_or_null());
  });
}

std::string Session::save(double peak_rate) {
  const Turn turn = take_turn("save()", {});
  return save_in_turn(peak_rate);
}

std::string Session::finish(double peak_rate) {
  const Turn turn = take_turn("close()", {});
  save_in_turn(peak_rate);
  return team_->on_ranks(
      [](Team::Member& member) { return member.folder.value().finish(member.trainer_or_null()); });
}

double Session::agreed(double loss) {
  const Turn turn = take_turn("evaluate()", {});
  team_->agree_on(std::as_writable_bytes(std::span(&loss, 1)));
  return loss;
}

int Session::first_signal(int mine) {
  const Turn turn = take_turn("step()", {});
  const std::string said = first_said(processes_->world(), mine == 0 ? "" : std::to_string(mine));
  return parse_number<int>(said).value_or(0);
}

StepResult Session::trial(const HostTensors& tensors, HostLoss given) {
  Batch batch;
  const Turn turn = take_turn("check()", call_with(tensors, batch));
  add_loss(given, batch);
  const StepResult result = step_of(
      team_->on_trainers([&](Trainer& trainer) { return numbers_of(trainer.trial(batch)); }));
  has_gradients_ = true;
  return result;
}

EvaluationTotals Session::evaluate(const HostTensors& tensors,
                                   const std::function<void()>& between) {
  Batch all;
  Call call;
  call.fault = fault_in([&] {
    if (model().evaluation.loss.empty())
      reject("{} has no evaluation graph, so it cannot be evaluated.", model().name);
    all = batch_of(model(), job(), tensors);
    rules_->check(all.dims, std::min(all.size, job().batch));
    rules_->check(all.dims, (all.size - 1) % job().batch + 1);
  });
  if (processes_->size() > 1) call.facts = facts_of(tensors);

  EvaluationTotals totals;
  do {
    between();
    const Turn turn = take_turn("evaluate()", call);
    const int64_t first = totals.examples;
    const auto read = [&](const std::string& input, int64_t example, std::span<std::byte> out) {
      all.read(input, first + example, out);
    };
    const Batch part{std::min(job().batch, all.size - first), read, all.dims};
    has_gradients_ = false;
    totals += totals_of(
        team_->on_trainers([&](Trainer& trainer) { return numbers_of(trainer.evaluate(part)); }),
        part.size);
  } while (totals.examples < all.size);
  return totals;
}

void Session::refuse(const std::string& fault) { take_turn("step()", {.fault = fault}); }

std::string Session::fault_in_size(const std::string& name, Bytes size) const {
  return fault_in([&] {
    const Bytes expected = size_of_weight(model(), name);
    if (size != expected) reject("{} takes {} bytes, not {}.", name, expected, size);
  });
}

void Session::write_weight(const std::string& name, std::span<const std::byte> bytes) {
  const Turn turn = take_turn(
      "the start",
      {.facts = {name}, .fault = rank() == 0 ? fault_in_size(name, std::ssize(bytes)) : ""});
  team_->write_weight(name, bytes, size_of_weight(model(), name));
}

void Session::read_weight(const std::string& name, std::span<std::byte> out) {
  const Turn turn =
      take_turn("state_dict()", {.facts = {name}, .fault = fault_in_size(name, std::ssize(out))});
  if (!team_->read(name, Team::Part::kValues, out)) fail("no stage holds {}", name);
}

bool Session::read_gradient(const std::string& name, std::span<std::byte> out) {
  const Turn turn =
      take_turn("check()", {.facts = {name}, .fault = fault_in_size(name, std::ssize(out))});
  if (!has_gradients_)
    fail(
        "there are no whole gradients now. They last from a check until the next step or "
        "evaluation.");
  return team_->read(name, Team::Part::kGradient, out);
}

void Session::close() {
  // A forked child has none of the threads that it would wait for.
  if (getpid() != process_) {
    std::ignore = team_.release();
    return;
  }
  const std::scoped_lock lock(mutex_);
  if (team_ && request_.opens_gpus && processes_->size() > 1) {
    // NCCL may wait for the other processes to close too, which after an exception they never do.
    std::packaged_task<void(std::unique_ptr<Team>)> closing([](auto team) { team.reset(); });
    const std::future<void> closed = closing.get_future();
    std::thread(std::move(closing), std::move(team_)).detach();
    closed.wait_for(kLongestClosing);
  }
  team_.reset();
}

}  // namespace pipefit
