#include "launch/trainer.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>
#include <utility>

#include "ir/element.h"
#include "ir/error.h"
#include "ir/random.h"
#include "launch/pieces.h"
#include "partition/report/advice.h"
#include "runtime/data/parallel.h"
#include "runtime/non_finite.h"

namespace pipefit {
namespace {

// Nothing fills a rehearsal's ports and the buffers that it would receive into. Another program may
// have left anything there, and kernels must not take that for indices.
void clear_inputs(Executor& executor) {
  for (const Port& port : executor.program().inputs)
    std::ranges::fill(executor.port(port), std::byte{0});
  executor.clear([](const Buffer& buffer) {
    return buffer.value != kNone &&
           (buffer.space == Space::kDevice || buffer.purpose == Purpose::kActivations);
  });
}

void write_floats(Executor& executor, const Port& port, std::span<const double> values) {
  for (size_t i = 0; i < values.size(); ++i) {
    store_element(port.type.dtype, executor.port(port).data(), i, values[i]);
  }
}

double result(const Executor& executor, int64_t index) {
  const Port& port = executor.program().results;
  return load_element<double>(port.type.dtype, executor.port(port).data(), index);
}

StepResult step_result(const Executor& executor, double host_loss, Seconds kernel_seconds) {
  return {result(executor, kLossResult) + host_loss,
          std::sqrt(result(executor, kSquaredNormResult)), kernel_seconds};
}

}  // namespace

Share Share::part(int index, int parts, int64_t group) const {
  const int64_t groups = ceil_div(size, group);
  const auto start = [&](int64_t i) {
    return std::min(size, (i * (groups / parts) + std::min(i, groups % parts)) * group);
  };
  return {first + start(index), start(index + 1) - start(index)};
}

std::optional<StageId> stage_of_rank(const Plan& plan, Rank rank) {
  for (StageId stage = 0; stage < plan.partition.stage_count(); ++stage) {
    if (std::ranges::count(plan.partition.stages[stage].ranks, rank) > 0) return stage;
  }
  return std::nullopt;
}

Placement placement_of(const Partition& partition, Rank rank) {
  Placement placement{std::vector<std::vector<Rank>>(partition.replicas())};
  for (const Stage& stage : partition.stages) {
    for (int replica = 0; replica < partition.replicas(); ++replica) {
      placement.ranks[replica].push_back(stage.ranks[replica]);
      if (stage.ranks[replica] == rank) placement.replica = replica;
    }
  }
  return placement;
}

bool steps_leave_gradients(const Program& program) {
  return std::ranges::none_of(program.bodies, &Body::only_in_trial);
}

Trainer::Trainer(const Plan& plan, const Job& job, Rank rank, Device& device, Transport& transport)
    : job_(job),
      program_(plan.programs.at(stage_of_rank(plan, rank).value())),
      placement_(placement_of(plan.partition, rank)),
      executor_(program_, placement_, device, transport) {
  // A plan that only evaluates may have no use for the job's groups.
  job_.norm_group = program_.largest.at(kNormGroup);
  if (!plan.evaluations.empty()) evaluator_.emplace(plan.evaluations[program_.stage], executor_);
}

Share Trainer::share_of(int64_t examples) const {
  return Share{0, examples}.part(placement_.replica, std::ssize(placement_.ranks), job_.norm_group);
}

bool Trainer::reads(std::string_view input) const {
  const auto has_port = [&](const Program& program) {
    return std::ranges::count(program.inputs, input, &Port::name) > 0;
  };
  return has_port(program_) || (evaluator_ && has_port(evaluator_->program()));
}

std::vector<Share> Trainer::micro_batches_of(int64_t batch) const {
  const Share mine = share_of(batch);
  std::vector<Share> shares;
  shares.reserve(program_.micro_batches);
  for (int i = 0; i < program_.micro_batches; ++i)
    shares.push_back(mine.part(i, program_.micro_batches, job_.norm_group));
  return shares;
}

void Trainer::start(const WeightSource* source, int64_t short_batch) {
  std::set<int64_t> sizes;
  for (const int64_t batch : {job_.batch, short_batch}) {
    for (const Share& share : micro_batches_of(batch)) sizes.insert(share.size);
  }
  const auto rehearse = [&](Executor& executor) {
    clear_inputs(executor);
    for (const int64_t size : sizes) executor.rehearse(job_.sizes(size));
  };
  if (evaluator_) rehearse(*evaluator_);
  rehearse(executor_);

  // The rehearsal ran on zeros, and what it made of them is not to be kept. It did not touch the
  // pinned state, which is zeros until the first start.
  executor_.clear([&](const Buffer& buffer) {
    return buffer.is_state() && (buffer.space == Space::kDevice || started_);
  });
  started_ = true;
  for (const StoredWeight& weight : program_.weights) load_weight(weight, source);

  std::vector<Bindings> full;
  for (const Share& share : micro_batches_of(job_.batch)) full.push_back(job_.sizes(share.size));
  executor_.join_kernels(full);
  counters_ = {};
  updates_ = skipped_in_a_row_ = 0;
  gradients_ = Gradients::kGone;
}

void Trainer::load_weight(const StoredWeight& weight, const WeightSource* source) {
  const DType dtype = weight.data.type.dtype;
  const auto fill = [&](Bytes offset, std::span<std::byte> piece) {
    if (source && source->read(weight, offset, piece)) return;
    initial_values(weight.initializer, job_.seed, weight.name, dtype, offset / size_of(dtype),
                   piece);
  };
  if (const std::span<std::byte> pinned = executor_.in_place(weight.data); !pinned.empty()) {
    const Bytes size = std::ssize(pinned);
    in_parallel(ceil_div(size, kPieceBytes), 1, [&](int64_t first, int64_t end) {
      for (Bytes offset = first * kPieceBytes; offset < end * kPieceBytes; offset += kPieceBytes)
        fill(offset, pinned.subspan(offset, std::min(kPieceBytes, size - offset)));
    });
    return;
  }
  for_each_piece(weight.data.type.bytes({}), [&](Bytes offset, std::span<std::byte> piece) {
    fill(offset, piece);
    executor_.write(weight.data, offset, piece);
  });
}

void Trainer::check(const Batch& batch, std::string_view what) const {
  if (batch.size < 1 || batch.size > job_.batch)
    reject("{} has {} examples, but the plan is for 1 to {}.", what, batch.size, job_.batch);
  for (const auto& [name, size] : batch.dims) {
    if (!job_.dims.contains(name))
      reject("{} has a dimension '{}' that the job lacks.", what, name);
    const SizeRange range = job_.range(name);
    if (size < range.least || size > range.most ||
        (!range.listed.empty() && !std::ranges::binary_search(range.listed, size))) {
      reject("{} has {} {}, but this plan covers {}. Plan again with a --dim that includes it.",
             what, name, size, range_text(range));
    }
  }
}

// Fills the ports, and returns the sizes of the micro-batches.
std::vector<Bindings> Trainer::load(Executor& executor, int64_t step, double learning_rate,
                                    const Batch& batch, Executor::Portion portion) {
  const std::vector<Share> shares = micro_batches_of(batch.size);
  std::vector<Bindings> sizes;
  sizes.reserve(shares.size());
  for (const Share& share : shares) sizes.push_back(job_.sizes(share.size, batch.dims));

  const auto fill = [&](const Port& port) {
    for (int index = 0; index < std::ssize(shares); ++index) {
      const std::span<std::byte> out = executor.port(port, index);
      if (port.name == kRandomStateInput) {
        const RandomState state{job_.seed, step, shares[index].first};
        std::memcpy(out.data(), &state, sizeof state);
        continue;
      }
      if (shares[index].size == 0) continue;
      const Bytes bytes = port.type.bytes(sizes[index]) / shares[index].size;
      for (int64_t i = 0; i < shares[index].size; ++i)
        batch.read(port.name, shares[index].first + i, out.subspan(i * bytes, bytes));
    }
  };
  for (const Port& port : executor.program().inputs) {
    if (portion == Executor::Portion::kToPause && is_gradient_port(port.name)) continue;
    if (port.name == kSettingsPort) {
      const int64_t update = step - counters_.skipped_steps;
      write_floats(executor, port,
                   settings_of_groups(job_.optimizer, learning_rate, std::max<int64_t>(update, 1)));
    } else if (port.name == kExamplesPort) {
      write_floats(executor, port, std::array{static_cast<double>(batch.size)});
    } else if (port.name != kLossScalePort) {
      fill(port);
    }
  }
  return sizes;
}

void Trainer::write_loss_scale(double scale) {
  const auto port = std::ranges::find(program_.inputs, kLossScalePort, &Port::name);
  if (port == program_.inputs.end()) return;
  gradient_scale_ = scale;
  for (int index = 0; index < program_.micro_batches; ++index)
    store_element(port->type.dtype, executor_.port(*port, index).data(), 0, scale);
}

StepResult Trainer::run_scaled(LossScale& scale, double host_loss, Occasion occasion,
                               const std::function<Seconds(Executor::Portion)>& run) {
  using enum Executor::Portion;
  Executor::Portion portion = std::exchange(paused_, {}) == occasion ? kFromPause : kWhole;
  if (!reads(kLossScalePort)) return step_result(executor_, host_loss, run(portion));
  LossScale tried = scale;
  for (Seconds seconds = 0;;) {
    write_loss_scale(tried.value());
    seconds += run(std::exchange(portion, kWhole));
    StepResult result = step_result(executor_, host_loss, seconds);
    result.loss_scale = tried.value();
    if (result.is_finite()) {
      tried.count_clean_step();
      scale = tried;
    }
    if (result.is_finite() || !std::isfinite(result.loss) || !tried.shrink()) return result;
  }
}

StepResult Trainer::step(int64_t number, double learning_rate, const Batch& batch) {
  if (program_.step.empty()) fail("this plan only evaluates, so it cannot take a step");
  check(batch, fmt::format("step {}", number));
  const std::vector<Bindings> sizes = load(executor_, number, learning_rate, batch);
  const auto may_update = [&] { return step_result(executor_, batch.loss, 0).is_finite(); };
  StepResult result =
      run_scaled(counters_.loss_scale, batch.loss, Occasion::kStep,
                 [&](auto portion) { return executor_.run_step(sizes, may_update, portion); });
  ++(result.is_finite() ? updates_ : counters_.skipped_steps);
  result.skipped_in_a_row = skipped_in_a_row_ = result.is_finite() ? 0 : skipped_in_a_row_ + 1;
  gradients_ = steps_leave_gradients(program_) ? Gradients::kWhole : Gradients::kPartial;
  return result;
}

void Trainer::forward(Occasion occasion, int64_t number, const Batch& batch) {
  constexpr auto kPortion = Executor::Portion::kToPause;
  if (occasion == Occasion::kEvaluation) {
    evaluate(batch);
  } else {
    check(batch, "the batch");
    const std::vector<Bindings> sizes = load(executor_, number, 0, batch, kPortion);
    occasion == Occasion::kStep ? executor_.run_step(sizes, {}, kPortion)
                                : executor_.run_trial(sizes, kPortion);
  }
  gradients_ = Gradients::kGone;
  paused_ = occasion;
}

void Trainer::read_output(size_t place, const Batch& batch, std::span<std::byte> rows) const {
  const Executor& executor =
      paused_.value() == Occasion::kEvaluation ? evaluator_.value() : executor_;
  const Port& port = executor.program().outputs.at(place);
  const Bytes row = std::ssize(rows) / batch.size;
  const std::vector<Share> shares = micro_batches_of(batch.size);
  for (int index = 0; index < std::ssize(shares); ++index) {
    const auto [first, size] = shares[index];
    std::ranges::copy(executor.port(port, index).first(size * row), rows.begin() + first * row);
  }
}

std::string Trainer::diagnose(int64_t number, const Batch& batch) {
  const std::vector<Bindings> sizes = load(executor_, number, 0, batch);
  write_loss_scale(1);
  gradients_ = Gradients::kGone;
  return find_first_non_finite(executor_, sizes);
}

std::string Trainer::doing_in_step(int64_t number) const {
  const std::string task = executor_.current_task();
  return fmt::format("step {}, {}", number, task.empty() ? "loading the batch" : "task " + task);
}

StepResult Trainer::trial(const Batch& batch) {
  if (program_.step.empty()) fail("this plan only evaluates, so it has no gradients");
  check(batch, "the batch");
  const std::vector<Bindings> sizes = load(executor_, 1, 0, batch);
  LossScale scale = counters_.loss_scale;
  const StepResult result = run_scaled(scale, batch.loss, Occasion::kTrial, [&](auto portion) {
    return executor_.run_trial(sizes, portion);
  });
  gradients_ = Gradients::kWhole;
  return result;
}

EvaluationTotals Trainer::evaluate(const Batch& batch) {
  if (!evaluator_) reject("this model has no evaluation graph, so it cannot be evaluated.");
  check(batch, "a batch to evaluate");
  gradients_ = Gradients::kGone;
  paused_.reset();
  const int64_t count = evaluator_->program().results.type.shape[0].constant();
  std::vector<double> means(count);
  for (int draw = 0; draw < job_.evaluation_draws; ++draw) {
    evaluator_->run_step(load(*evaluator_, -draw, 0, batch));
    for (int64_t i = 0; i < count; ++i) means[i] += result(*evaluator_, i) / job_.evaluation_draws;
  }
  EvaluationTotals totals{
      .correct = means[count - 2], .counted = means[count - 1], .examples = batch.size};
  for (int64_t i = 0; i < count - 2; i += 2) totals.terms.push_back({means[i], means[i + 1]});
  return totals;
}

void Trainer::read_weight(const StoredWeight& weight, Bytes offset, std::span<std::byte> out) {
  executor_.read(weight.data, offset, out);
  if (weight.increment == 0) return;
  const DType dtype = weight.data.type.dtype;
  for (int64_t i = 0; i < std::ssize(out) / size_of(dtype); ++i) {
    store_element(dtype, out.data(), i,
                  checked_add(load_element<int64_t>(dtype, out.data(), i),
                              checked_multiply(weight.increment, updates_)));
  }
}

void Trainer::read_gradient(const StoredWeight& weight, Bytes offset, std::span<std::byte> out) {
  if (weight.gradient.buffer == kNone)
    fail("{} is not trained, so it has no gradient", weight.name);
  if (gradients_ == Gradients::kGone)
    fail("gradients last only from a step or a trial until an evaluation");
  if (gradients_ == Gradients::kPartial) {
    fail("a step of this plan leaves only a part of the gradient of {}. Read it after a trial",
         weight.name);
  }
  executor_.read(weight.gradient, offset, out);
  const DType dtype = weight.gradient.type.dtype;
  for (int64_t i = 0; gradient_scale_ != 1 && i < std::ssize(out) / size_of(dtype); ++i)
    store_element(dtype, out.data(), i,
                  load_element<double>(dtype, out.data(), i) / gradient_scale_);
}

}  // namespace pipefit
