#include "launch/checkpoint/checkpoint.h"

#include <fmt/ranges.h>

#include <filesystem>

#include "ir/file/json.h"
#include "launch/checkpoint/tensors.h"
#include "launch/ranks.h"
#include "runtime/checkpoint/checksums.h"

namespace pipefit {
namespace {

namespace fs = std::filesystem;

constexpr const char* kOptimizerFile = "optimizer.safetensors";
constexpr const char* kRecordFile = "run.json";
constexpr const char* kChecksumsFile = "checksums.sfv";
constexpr Bytes kLargestRecord = kMiB;

// With others, the optimizer's state or the position in the data would mean something else.
constexpr std::array<std::string_view, 6> kFixedFacts = {
    "--batch", "--optimizer", "--freeze", "--inner-steps", "--inner-epochs", "--images-per-class"};

// Unlike a file that the user names, it may not be a pipe.
std::string read_small_file(const std::string& path) {
  return File(path, File::Mode::kRead).read_all(kLargestRecord);
}

void write_small_file(const std::string& path, const std::string& text) {
  PendingWeights(path, {.header = text, .size = std::ssize(text)}).publish();
}

FileParts gathered(World& world, const FileParts& mine) {
  FileParts all;
  for (const std::string& text : world.all_gather(mine.encoded())) all.add_encoded(text);
  return all;
}

// Returns the checksum of what the ranks meant to write.
uint32_t write_tensors(World& world, const std::string& path, const WeightsLayout& layout,
                       Trainer* trainer, void (*give)(Trainer&, const PieceSink&)) {
  std::optional<PendingWeights> pending;
  together(world, [&] {
    if (world.rank() == 0) pending.emplace(path, layout);
  });
  FileParts mine;
  together(world, [&] {
    if (pending) mine.add(0, std::as_bytes(std::span(layout.header)));
    if (!trainer) return;
    const WeightsWriter writer(path, layout);
    give(*trainer, [&](const std::string& name, Bytes offset, std::span<const std::byte> piece) {
      mine.add(writer.write(name, offset, piece), piece);
    });
    writer.finish();
  });
  const FileParts all = gathered(world, mine);
  uint32_t crc = 0;
  together(world, [&] {
    crc = all.crc_of_all(layout.size);
    if (pending) pending->publish();
  });
  return crc;
}

RunRecord read_record(const fs::path& folder) {
  try {
    return parse_run_record(read_small_file(folder / kRecordFile));
  } catch (const Error& error) {
    reject("{}: {}.", kRecordFile, error.what());
  }
}

// It comes from a file, and goes to a terminal.
std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char letter) { return letter < ' '; }, '?');
  return text;
}

std::string compare_jobs(const JobFacts& saved, const JobFacts& job) {
  std::vector<std::string> before, after;
  bool may_go_on = true;
  for (const ChangedFact& change : changed_facts(saved, job)) {
    before.push_back(change.name + " " + printable(change.before));
    after.push_back(change.name + " " + change.after);
    may_go_on &= std::ranges::count(kFixedFacts, change.name) == 0;
  }
  if (before.empty()) return "";
  const std::string changes = fmt::format("it was saved with {}, but this job has {}.",
                                          fmt::join(before, " and "), fmt::join(after, " and "));
  if (!may_go_on) reject("{}", changes);
  return changes;
}

}  // namespace

void write_checkpoint(World& world, const std::string& folder, const CheckpointLayout& layout,
                      const RunRecord& record, Trainer* trainer) {
  const fs::path path = folder;
  Checksums checksums;
  checksums[kStateFile] =
      write_tensors(world, path / kStateFile, layout.weights, trainer, give_weights);
  checksums[kOptimizerFile] =
      write_tensors(world, path / kOptimizerFile, layout.optimizer, trainer, give_optimizer_state);
  together(world, [&] {
    if (world.rank() != 0) return;
    const std::string text = run_record_json(record);
    checksums[kRecordFile] = crc_of(text);
    write_small_file(path / kRecordFile, text);
    write_small_file(path / kChecksumsFile, checksums_text(checksums));
  });
}

std::string find_damage(World& world, const std::string& folder) {
  const fs::path path = folder;
  try {
    Checksums checksums;
    together(world, [&] {
      try {
        checksums = parse_checksums(read_small_file(path / kChecksumsFile));
      } catch (const InputError& error) {
        fail("in {}, {}", kChecksumsFile, error.what());
      }
    });
    for (const char* name : {kRecordFile, kStateFile, kOptimizerFile}) {
      FileParts mine;
      Bytes size = 0;
      together(world, [&] {
        const File file(path / name, File::Mode::kRead);
        size = file.size();
        mine.add_share(file, world.rank(), world.size());
      });
      const FileParts all = gathered(world, mine);
      together(world, [&] {
        if (!checksums.contains(name) || checksums[name] != all.crc_of_all(size))
          fail("{} does not match its checksum", name);
      });
    }
  } catch (const AgreedError& damage) {
    return damage.what();
  }
  return "";
}

Checkpoint::Checkpoint(const std::string& folder, const Request& request, const JobFacts& job,
                       const WeightSource& others)
    : record_(read_record(folder)),
      warning_(compare_jobs(record_.job, job)),
      optimizer_(fs::path(folder) / kOptimizerFile),
      others_(others) {
  const std::vector<std::string> unused =
      weights_.add(weights_path_in(folder), request.model.graph, state_of(request.model));
  if (!unused.empty())
    reject("it is of another model, which has {}.", json::excerpt(unused.front()));
  const std::vector<SavedTensor> state =
      optimizer_tensors(request.training, request.job().optimizer);
  if (state.size() < optimizer_.tensors().size())
    reject("it holds optimizer state that this job would lose. Is --momentum missing?");
  for (const SavedTensor& wanted : state) {
    const FileTensor* tensor = optimizer_.find(wanted.name);
    if (!tensor || tensor->kind != FileTensor::Kind::kFloat ||
        tensor->shape != evaluate(wanted.type.shape, {})) {
      reject("this job's optimizer needs {} as {}, which it lacks.", wanted.name,
             wanted.type.text());
    }
  }
}

void Checkpoint::restore(Trainer& trainer) const {
  load_optimizer_state(trainer, optimizer_);
  trainer.counters() = {record_.skipped_steps, {record_.loss_scale, record_.steps_at_loss_scale}};
}

}  // namespace pipefit
