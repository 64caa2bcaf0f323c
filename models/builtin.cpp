#include "models/builtin.h"

#include <array>

#include "ir/error.h"
#include "ir/text.h"
#include "models/gpt.h"
#include "models/lenet.h"
#include "models/resnet.h"
#include "models/seq2seq.h"
#include "models/unet.h"

namespace pipefit {
namespace {

struct Builtin {
  const char* name;
  void (*build)(Settings&, ModelBuilder&);
};

constexpr std::array kBuiltins = {Builtin{"gpt", build_gpt}, Builtin{"lenet", build_lenet},
                                  Builtin{"resnet", build_resnet},
                                  Builtin{"seq2seq", build_seq2seq}, Builtin{"unet", build_unet}};

}  // namespace

std::vector<std::string> builtin_names() {
  std::vector<std::string> names;
  names.reserve(kBuiltins.size());
  for (const Builtin& builtin : kBuiltins) names.emplace_back(builtin.name);
  return names;
}

Model make_builtin(std::string_view text, DType dtype) {
  const size_t colon = text.find(':');
  const std::string name = lower_case(split_text(text, ':').front());
  for (const Builtin& builtin : kBuiltins) {
    if (name != builtin.name) continue;
    Model model{.name = std::string(text)};
    ModelBuilder builder(model, dtype);
    const std::string_view given = colon == std::string_view::npos ? "" : text.substr(colon + 1);
    const auto build = [&] {
      Settings settings(name, given);
      builtin.build(settings, builder);
    };
    build();
    builder.begin_evaluation();
    build();
    return model;
  }
  reject("unknown model '{}'. {}", name, suggestion(name, builtin_names()));
}

}  // namespace pipefit
