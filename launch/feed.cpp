#include "launch/feed.h"

#include "ir/error.h"
#include "ir/random.h"
#include "runtime/data/open.h"
#include "runtime/data/parallel.h"

namespace pipefit {
namespace {

constexpr int64_t kStepsAhead = 2;
constexpr uint64_t kAugmentationKey = 0xa06;

}  // namespace

std::unique_ptr<Dataset> open_training_data(const std::string& path, const DataOptions& options,
                                            const Model& model, const Job& job,
                                            const KnownClasses& known) {
  return open_dataset({path, DataUse::kTraining, options, job.seed, known}, schema_of(model, job));
}

std::unique_ptr<Dataset> open_evaluation_data(const std::string& path, const DataOptions& options,
                                              const Model& model, const Job& job,
                                              const KnownClasses& known) {
  return open_dataset({path, DataUse::kEvaluation, options, job.seed, known},
                      schema_of(model, job));
}

Demand demand_of(const Trainer& trainer) {
  return {[&trainer](const std::string& input) { return trainer.reads(input); },
          [&trainer](int64_t batch) { return trainer.share_of(batch); }};
}

struct Feed::Prepared {
  std::vector<Draw> draws;
  Bindings dims;
  Share share;
  std::vector<std::vector<std::byte>> fields;  // Of the share's examples. Empty if not in demand.
  std::exception_ptr error;

  void copy(const Dataset& data, const std::string& input, int64_t example,
            std::span<std::byte> out) const {
    const std::optional<size_t> field = data.schema().find(input);
    if (!field || data.schema().fields[*field].bytes(dims) != std::ssize(out)) {
      fail("the data has no input '{}' of {} bytes an example", input, out.size());
    }
    const int64_t place = example - share.first;
    if (place >= 0 && place < share.size && !fields[*field].empty()) {
      std::ranges::copy(std::span(fields[*field]).subspan(place * out.size(), out.size()),
                        out.begin());
    } else {
      std::vector<std::span<std::byte>> slots(fields.size());
      slots[*field] = out;
      data.read(draws.at(example), dims, slots);
    }
  }
};

Feed::Feed(const Dataset& data, const Order& order, Demand demand)
    : Feed(data, order, DataUse::kTraining, std::move(demand)) {}

Feed::Feed(const Dataset& data, int64_t batch, Demand demand)
    : Feed(data, {.size = data.size(), .batch = batch, .shuffle = false}, DataUse::kEvaluation,
           std::move(demand)) {}

Feed::Feed(const Dataset& data, const Order& order, DataUse use, Demand demand)
    : data_(data), order_(order), use_(use), demand_(std::move(demand)), thread_([this] {
        work();
      }) {}

Feed::~Feed() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

Batch Feed::batch(int64_t step) {
  if (step < 1 || (use_ == DataUse::kEvaluation && step > steps_per_epoch())) {
    fail("the data has no step {}", step);
  }
  std::unique_lock lock(mutex_);
  if (step != first_) {
    first_ = step;
    ready_.clear();
    changed_.notify_all();
  }
  changed_.wait(lock, [&] { return !ready_.empty(); });
  const std::shared_ptr<const Prepared> prepared = std::move(ready_.front());
  ready_.pop_front();
  ++first_;
  changed_.notify_all();

  if (prepared->error) std::rethrow_exception(prepared->error);
  const auto read = [prepared, &data = data_](const std::string& input, int64_t example,
                                              std::span<std::byte> out) {
    prepared->copy(data, input, example, out);
  };
  return {std::ssize(prepared->draws), read, prepared->dims};
}

void Feed::work() {
  std::unique_lock lock(mutex_);
  const auto next = [&] { return first_ + std::ssize(ready_); };
  const auto has_work = [&] {
    return first_ > 0 && std::ssize(ready_) < kStepsAhead &&
           (use_ == DataUse::kTraining || next() <= steps_per_epoch());
  };
  while (true) {
    changed_.wait(lock, [&] { return stopping_ || has_work(); });
    if (stopping_) return;
    const int64_t step = next();
    lock.unlock();
    const auto prepared = std::make_shared<Prepared>();
    try {
      prepare(step, *prepared);
    } catch (...) {
      prepared->error = std::current_exception();
    }
    lock.lock();
    if (step == next()) ready_.push_back(prepared);  // Unless another was asked for meanwhile.
    changed_.notify_all();
  }
}

void Feed::prepare(int64_t step, Prepared& prepared) const {
  const uint64_t key = fold_key(fold_key(kAugmentationKey, order_.seed), order_.epoch(step));
  Bindings needed;
  for (const int64_t example : order_.examples(step)) {
    Draw& draw = prepared.draws.emplace_back(Draw{example});
    if (use_ == DataUse::kTraining) draw.augmentation = fold_key(key, example);
    for (const auto& [name, size] : data_.dims(example)) {
      needed[name] = std::max(needed[name], size);
    }
  }
  prepared.dims = data_.schema().step_dims(needed);

  const int64_t size = std::ssize(prepared.draws);
  const Share share = prepared.share = demand_.share ? demand_.share(size) : Share{0, size};
  std::vector<Bytes> example_bytes;
  for (const Field& field : data_.schema().fields) {
    const bool wanted = !demand_.reads || demand_.reads(field.name);
    example_bytes.push_back(wanted ? field.bytes(prepared.dims) : 0);
    prepared.fields.emplace_back(example_bytes.back() * share.size);
  }
  if (share.size == 0 || std::ranges::all_of(example_bytes, std::logical_not{})) return;

  in_parallel(share.size, data_.is_slow() ? 1 : share.size, [&](int64_t first, int64_t end) {
    std::vector<std::span<std::byte>> slots(example_bytes.size());
    for (int64_t place = first; place < end && !stopping_; ++place) {
      for (size_t field = 0; field < slots.size(); ++field) {
        const Bytes bytes = example_bytes[field];
        slots[field] = std::span(prepared.fields[field]).subspan(place * bytes, bytes);
      }
      data_.read(prepared.draws[share.first + place], prepared.dims, slots);
    }
  });
}

}  // namespace pipefit
