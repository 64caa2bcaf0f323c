#include <gmock/gmock.h>

#include <set>

#include "ir/file/graph_file.h"
#include "ir/file/reading.h"
#include "ir/op.h"
#include "ir/results.h"
#include "ir/sizes.h"
#include "kernels/cases/cases.h"
#include "models/builtin.h"
#include "tests/ir/file/fixture.h"
#include "tests/support/dice.h"

namespace pipefit {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

std::string complaint_of(const std::string& text) {
  try {
    parse_graph(text, "m/graph.json");
  } catch (const InputError& error) {
    return error.what();
  }
  return "";
}

TEST(BadGraphFile, EachFaultIsNamedWithItsPlace) {
  struct Fault {
    std::string before, after, complaint;
  };
  const std::vector<Fault> faults = {
      {R"("version": 1)", R"("version": 2, "new": 0)", "needs a newer pipefit"},
      {R"("version": 1)", R"("version": "1")", "version: it must be a 64-bit integer"},
      {"pipefit graph", "onnx", "not a model's graph"},
      {R"("name": "bigrams",)", "", R"("name" is missing)"},
      {R"("name": "bigrams",)", R"("name": "bigrams")", "line 5"},
      {"bigrams", "bi\xff", "not JSON"},
      {R"("bigrams")", std::string(100'000, '['), "nested too deeply"},
      {R"("default": 2)", R"("default": 65)", "dimensions[0].default: it must be at most 64"},
      {R"("name": "length")", R"("name": "batch")", "cannot be called"},
      {"length-1", "width-1", R"(conditions[0].size: "width" is not among)"},
      {"not zero", "nonzero", "Did you mean not zero?"},
      {R"(["batch", "length"])", R"(["length", "batch"])", "inputs[0].shape: an input's shape"},
      {R"("name": "labels")", R"("name": "ids")",
       "inputs[1].name: the name \"ids\" is given twice"},
      {R"("source": "ids")", R"("source": "labels")", "is not another input"},
      {R"(["head.weight"])", R"(["head.bias"])", "given twice"},
      {R"("aliases")", R"("alias")", "weights[0]: there is no key \"alias\""},
      {"[3, 2]", "[3, 3]", "weights[0].data: it holds 24 bytes"},
      {"[3, 2]", "[3, -2]", "negative size"},
      {"[3, 2]", R"([3, "length"])", "must be fixed"},
      {"[3, 2]", "[4294967296, 4294967296]", "too large"},
      {"[3, 2]", "[3, 18446744073709551615]", "weights[0].shape[1]: it must be a 64-bit integer"},
      {R"("data": ")", R"("data": "?)", "not base64"},
      {R"("trainable": false)", R"("trainable": true)", "only a float parameter"},
      {R"("start": "stored")", R"("start": "normal", "scale": 1)", "needs a float weight"},
      {R"("op": "dropout")", R"("op": "warp")",
       "nodes[1].op: there is no op \"warp\". The model needs a newer"},
      {R"([0, "random"])", R"([4, "random"])", "training.nodes[1].in[0]: no earlier node"},
      {"weight:head.bias", "weight:bias", "is not among the inputs and weights"},
      {"weight:head.bias", "weight:steps", "counter of steps"},
      {R"("out": [2])", R"("out": [1])", "value 1 is computed twice"},
      {"[6, 7]", "[6]", "gives 2 values, not 1"},
      {"[1, 0]", "[1, 1]", "training.nodes[3]: head: permute"},
      {R"("rate": 0.25)", R"("rate": [0])", "'rate' is of the wrong kind"},
      {R"("rate": 0.25)", R"("rate": null)", "with.rate: it must be a number"},
      {R"(["2*length"])", R"(["3*length"])", "training.nodes[1]: "},
      {R"(["2*length"])", "[0]", "training.nodes[1]: "},
      {R"("sum": 8)", R"("sum": 6)", "training.loss[0].sum: it must be a float scalar"},
      {R"("count": 9)", R"("count": 8)", "depends on weights"},
      {R"("weight": 0.5)", R"("weight": "nan")", "must be finite"},
      {R"("weight": 0.5)", R"("weight": 1e999)", "not JSON"},
      {"weight:seen", "weight:head.bias", "must be a buffer"},
      {R"("sum": 10)", R"("sum": 8)", "cannot follow"},
      {R"({"sum": 7})", R"({"sum": 8})", "evaluation.loss[0].sum: no earlier node"},
      {R"("logits": 3)", R"("logits": 1, "x": 0)", "evaluation: there is no key"},
      {R"("targets": 4)", R"("targets": "input:ids")", "must go with int64 targets"},
  };
  for (const Fault& fault : faults) {
    std::string text = first_version();
    text.replace(text.find(fault.before), fault.before.size(), fault.after);
    EXPECT_THAT(complaint_of(text), AllOf(StartsWith("m/graph.json: "), HasSubstr(fault.complaint)))
        << fault.before;
  }
  for (const std::string& text : {std::string(), std::string("[]"), first_version().substr(0, 900),
                                  first_version() + std::string("\0x", 2)}) {
    EXPECT_THAT(complaint_of(text), StartsWith("m/graph.json: "));
  }
}

// The numbers, strings and innermost lists of a text.
std::vector<std::string_view> pieces_of(std::string_view text) {
  std::vector<std::string_view> pieces;
  for (size_t at = 0; (at = text.find_first_of("\"[-0123456789", at)) != text.npos;) {
    const size_t end = text[at] == '"'   ? text.find('"', at + 1) + 1
                       : text[at] == '[' ? text.find_first_of("[]{", at + 1) + 1
                                         : text.find_first_of(",]}\n", at);
    if (text[end] != ':' && (text[at] != '[' || text[end - 1] == ']')) {
      pieces.push_back(text.substr(at, end - at));
    }
    at = text[at] == '[' ? at + 1 : end;
  }
  return pieces;
}

bool is_small(const Graph& graph, const Bindings& sizes) {
  for (ValueId id = 0; id < graph.value_count(); ++id) {
    if (graph.value(id).type.bytes(sizes) > 20'000) return false;
  }
  return true;
}

TEST(BadGraphFile, AMutatedFileIsRefusedOrRuns) {
  const std::vector<std::string> originals = {
      first_version(),
      graph_json(make_builtin("gpt:layers=1,width=4,heads=2,vocab=5,context=3,dropout=0.1"))};
  const std::vector<std::string> odd = {
      "-1",         "0",           "1", "2", "7", "[]", "[-1]", "null", "{}", "4611686018427387904",
      "\"-batch\"", "\"length-9\""};
  int refused = 0, ran = 0;
  for (int seed = 0; seed < 1200; ++seed) {
    Dice dice(seed);
    std::string text = originals[seed % 4 == 0 ? 1 : 0];
    const std::vector<std::string_view> pieces = pieces_of(text);
    const std::string_view place = dice.any_of(pieces);
    const std::string put = dice.one_in(2) ? dice.any_of(odd) : std::string(dice.any_of(pieces));
    text.replace(place.data() - text.data(), place.size(), put);
    try {
      const Model model = parse_graph(text, "m/graph.json");
      Job job{.batch = 2};
      for (const Dimension& dimension : model.dimensions) job.dims[dimension.name] = 2;
      SizeRules(model, job).check({}, 2);
      if (!is_small(model.graph, job.sizes(2))) continue;
      EXPECT_NO_THROW(run_model(model, training_results(model), job.sizes(2))) << "seed " << seed;
      ++ran;
    } catch (const InputError& error) {
      EXPECT_THAT(error.what(),
                  testing::AnyOf(StartsWith("m/graph.json: "), StartsWith("the job")));
      ++refused;
    }
  }
  EXPECT_GT(refused, 600);
  EXPECT_GT(ran, 60);
}

// Whether a node that a file may hold, with these attributes, can then be run.
void expect_refused_or_runs(const CaseGraph& built, Node node) {
  Model model;
  Builder builder(model.graph);
  for (ValueId& input : node.inputs) {
    input = builder.source(Role::kInput, "x", built.graph.value(input).type).id();
  }
  try {
    node = model.graph.add_node(node);
    reading::check_kernel_attributes(model.graph, node);
  } catch (const Error&) {
    return;
  }
  EXPECT_NO_THROW(run_model(model, node.outputs, built.bindings))
      << node.op->name << " " << node.attributes.text();
}

TEST(BadGraphFile, NoKernelMissesAnAttributeOfANodeThatWasRead) {
  std::set<std::string_view> seen;
  for (const OpCase& op_case : op_cases()) {
    CaseGraph built;
    CaseBuilder builder(built, DType::kFloat32);
    build_with_gradients(op_case, builder);
    for (NodeId id = 0; id < built.graph.node_count(); ++id) {
      const Node& node = built.graph.node(id);
      if (!seen.insert(node.op->name).second) continue;
      for (const auto& [missing, unused] : node.attributes.all()) {
        Node without = node;
        without.attributes = {};
        for (const auto& [name, value] : node.attributes.all()) {
          if (name != missing) without.attributes.set(name, value);
        }
        expect_refused_or_runs(built, without);
      }
    }
  }
  EXPECT_GT(seen.size(), all_ops().size() / 2);
}

}  // namespace
}  // namespace pipefit
