#include "tests/fuzz/targets.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "ir/file/dim_text.h"
#include "ir/file/graph_file.h"
#include "ir/sizes.h"
#include "ir/text.h"
#include "launch/calibration/costs.h"
#include "launch/cli/command_line.h"
#include "launch/job/job_options.h"
#include "launch/job/parameters.h"
#include "launch/output.h"
#include "models/builtin.h"
#include "partition/device_list.h"
#include "partition/file/edited_json.h"
#include "partition/file/plan_file.h"
#include "runtime/checkpoint/checksums.h"
#include "runtime/checkpoint/record.h"
#include "runtime/data/open.h"
#include "runtime/weights/reader.h"
#include "tests/runtime/data/fields.h"
#include "tests/runtime/data/formats.h"

namespace pipefit {
namespace {

namespace fs = std::filesystem;

struct Scratch {
  fs::path folder = fs::temp_directory_path() / fmt::format("pipefit-fuzz-{}", getpid());

  ~Scratch() {
    std::error_code ignored;
    fs::remove_all(folder, ignored);
  }
};

fs::path put(const std::string& name, std::string_view contents) {
  static const Scratch scratch;
  fs::path path = scratch.folder / name;
  fs::create_directories(path.parent_path());
  fs::remove(path);  // A file system may sync one that is overwritten.
  std::ofstream(path, std::ios::binary) << contents;
  return path;
}

void require(bool holds, std::string_view property) {
  if (!holds) throw std::logic_error(fmt::format("it is not true that {}", property));
}

// What we have written must not be refused.
auto read_back(const auto& read) {
  try {
    return read();
  } catch (const InputError& error) {
    throw std::logic_error(fmt::format("our own text is refused: {}", error.what()));
  }
}

// Runs all, and refuses the input only if all do.
void any_of(const auto&... readers) {
  const auto takes = [](const auto& reader) {
    try {
      reader();
      return 1;
    } catch (const InputError&) {
      return 0;
    }
  };
  if ((takes(readers) + ...) == 0) reject("no reader takes it");
}

void fuzz_graph(std::string_view input) {
  const Model model = parse_graph(input, "graph.json");
  const std::string text = graph_json(model);
  require(graph_json(read_back([&] { return parse_graph(text, ""); })) == text,
          "a graph reads back the same");
  differentiate(model);
}

void fuzz_size(std::string_view input) {
  const Dim size = parse_dim(input);
  if (size.text().size() > 1000) return;  // Multiplied out, it may pass a limit.
  require(read_back([&] { return parse_dim(size.text()); }) == size, "a size reads back the same");
}

Cluster whole_cluster(const DeviceChoice& choice) {
  const Cluster stated = stated_cluster(choice);
  return completed_cluster(stated, std::vector(node_count(stated), 64 * kGiB), 1);
}

// The model and the job are those of the seed.
void fuzz_plan(std::string_view input) {
  static const Model model =
      make_builtin("gpt:layers=4,width=32,heads=2,context=32,vocab=2048,dropout=0.1");
  static const TrainingGraph training = differentiate(model);
  const Job job{.batch = 8, .dims = {{"sequence", 32}}, .ranges = {{"sequence", {1, 32}}}};
  const SavedPlan saved(input);
  const DeviceChoice devices = saved.devices();
  const Overrides overrides;
  const PlanSubject subject{model, true, training, job, devices, overrides};
  saved.check_subject(subject);
  if (!devices.is_auto()) saved.replay(subject, whole_cluster(devices));
}

void fuzz_cluster(std::string_view input) {
  const auto file = [&] {
    const Cluster cluster = whole_cluster({.cluster_json = parse_edited_json(input).root().dump()});
    require(!cluster.empty() && cluster.size() <= kMostDevices, "a cluster has a legal size");
  };
  const auto list = [&] {
    const std::string text = device_list_text(parse_device_list(input));
    require(device_list_text(read_back([&] { return parse_device_list(text); })) == text,
            "a device list reads back the same");
  };
  any_of(file, list);
}

// One word on each line.
void fuzz_flags(std::string_view input) {
  const std::vector<std::string> words = split_text(input, '\n');
  std::vector<const char*> arguments = {"pipefit"};
  for (const std::string& word : words) arguments.push_back(word.c_str());
  const CommandLine line = parse_command_line(std::ssize(arguments), arguments.data());
  if (line.job.model.empty()) return;
  Model model = make_builtin(line.job.model);
  freeze(model, line.job.frozen);
  const SizeRules rules(model, complete_job(line.job, model));
}

void read_examples(const std::string& path, const Schema& schema) {
  const auto data = open_dataset({path}, schema);
  for (const int64_t example : {int64_t{0}, data->size() / 2, data->size() - 1}) {
    for (size_t index = 0; index < schema.fields.size(); ++index) {
      const Field& field = schema.fields[index];
      if (field.dtype != DType::kInt64) {
        read_field<float>(*data, {example, 1}, index);
        continue;
      }
      for (const int64_t id : read_field(*data, {example, 1}, index))
        require(field.admits(id), "an id is in its range");
    }
  }
}

void fuzz_safetensors(std::string_view input) {
  const std::string path = put("data.safetensors", input);
  const auto weights = [&] {
    const SafetensorsReader file(path);
    for (const auto& [name, tensor] : file.tensors()) {
      std::vector<std::byte> values(std::min<int64_t>(element_count(tensor.shape), 4096) * 8);
      for (const DType dtype : {DType::kFloat64, DType::kInt64})
        file.read(tensor, 0, dtype, values);
    }
  };
  const auto index = [&] {
    for (const auto& [name, shard] : read_shard_index(path))
      require(fs::path(shard).parent_path() == fs::path(path).parent_path(),
              "a shard is beside it");
  };
  any_of(weights, index, [&] { read_examples(path, captured_language_model(8)); });
}

// Its name leaves the kind to its content: JSON Lines or text, packed or not.
void fuzz_lines(std::string_view input) {
  const std::string path = put("data", input);
  any_of([&] { read_examples(path, captured_language_model(8)); },
         [&] { read_examples(path, classifier({2, 2})); });
}

// The labels follow the images, after a bar.
void fuzz_idx(std::string_view input) {
  const size_t bar = std::min(input.rfind('|'), input.size());
  put("idx/train-labels-idx1-ubyte", input.substr(std::min(bar + 1, input.size())));
  read_examples(put("idx/train-images-idx3-ubyte", input.substr(0, bar)), classifier({1, 3, 3}));
}

void fuzz_image(std::string_view input) {
  const fs::path path = put("images/class/image.png", input);
  read_examples(path.parent_path().parent_path(), classifier({3, 4, 4}));
}

// What pipefit writes beside a run.
void fuzz_records(std::string_view input) {
  const std::string log = put("log.jsonl", input);
  const LogFile resumed(log, 2);
  require(fs::file_size(log) <= input.size(), "a resumed log only shrinks");
  const auto record = [&] {
    const RunRecord read = parse_run_record(input);
    require(read_back([&] { return parse_run_record(run_record_json(read)); }) == read,
            "a record reads back the same");
  };
  const auto checksums = [&] {
    const Checksums read = parse_checksums(input);
    require(read_back([&] { return parse_checksums(checksums_text(read)); }) == read,
            "checksums read back the same");
  };
  any_of(record, checksums, [&] { read_costs(input); });
}

}  // namespace

const std::map<std::string, FuzzTarget>& fuzz_targets() {
  static const std::map<std::string, FuzzTarget> targets = {
      {"cluster", fuzz_cluster}, {"flags", fuzz_flags},     {"graph", fuzz_graph},
      {"idx", fuzz_idx},         {"image", fuzz_image},     {"lines", fuzz_lines},
      {"plan", fuzz_plan},       {"records", fuzz_records}, {"safetensors", fuzz_safetensors},
      {"size", fuzz_size}};
  return targets;
}

}  // namespace pipefit
