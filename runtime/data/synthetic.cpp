#include "runtime/data/synthetic.h"

#include <algorithm>
#include <bit>

#include "ir/random.h"
#include "ir/text.h"
#include "runtime/data/elements.h"
#include "runtime/data/roles.h"

namespace pipefit {
namespace {

constexpr int64_t kExamples = int64_t{1} << 48;
constexpr int64_t kEvaluationExamples = 256;
constexpr uint64_t kSuccessors = 4;

enum Stream { kGrammarStream, kExampleStream, kClassStream };

uint64_t range_of(int64_t classes) { return classes > 0 ? classes : 2; }

// On a grid that float32 holds exactly, so both float types get the same numbers.
double signed_unit(uint64_t bits) { return static_cast<double>(bits >> 40) * 0x1p-23 - 1; }

// Small ids are the frequent ones, roughly by Zipf's law, so that the loss falls within a few steps
// even for a large vocabulary.
uint64_t skewed_token(uint64_t key, uint64_t vocabulary) {
  return (key % vocabulary) >> (fold_key(key, 0) % std::bit_width(vocabulary));
}

bool is_named(const Field& field, std::string_view word) {
  return lower_case(field.name).find(word) != std::string::npos;
}

// A mask with classes is the target of a segmentation.
bool is_mask(const Field& field) {
  return field.fallback == Input::Fallback::kMask ||
         (is_named(field, "mask") && field.classes == 0);
}

class Synthetic : public Dataset {
 public:
  Synthetic(Schema wanted, int64_t seed, DataUse use)
      : Dataset(std::move(wanted)),
        tokens_(find_token_fields(schema())),
        classifier_(find_classifier_fields(schema())),
        key_(fold_key(0, seed)),
        evaluates_(use == DataUse::kEvaluation) {
    if (classifier_ && is_float(schema().fields[classifier_->labels].dtype)) classifier_.reset();
  }

  int64_t size() const override { return evaluates_ ? kEvaluationExamples : kExamples; }
  std::string summary() const override { return "synthetic examples"; }

  void read(const Draw& draw, const Bindings& /*dims*/, Slots slots) const override {
    const uint64_t key =
        fold_key(fold_key(key_, kExampleStream), draw.example + (evaluates_ ? kExamples : 0));
    for (size_t field = 0; field < slots.size(); ++field) {
      if (tokens_ && (field == tokens_->inputs || field == tokens_->labels)) {
        fill_text(fold_key(key, tokens_->inputs), field == tokens_->labels && tokens_->shifted,
                  slots[field]);
      } else if (classifier_ && field == classifier_->features) {
        fill_features(key, *classifier_, slots[field]);
      } else {
        fill_noise(fold_key(key, field), schema().fields[field], slots[field]);
      }
    }
  }

 private:
  void fill_text(uint64_t key, bool shifted, std::span<std::byte> out) const {
    const uint64_t vocabulary = range_of(tokens_->vocabulary);
    const uint64_t grammar = fold_key(key_, kGrammarStream);
    uint64_t token = key % vocabulary;
    fill_elements(DType::kInt64, out, [&](size_t index) {
      const uint64_t before = token;
      const uint64_t choice = fold_key(key, index) % kSuccessors;
      token = skewed_token(fold_key(fold_key(grammar, before), choice), vocabulary);
      return shifted ? token : before;
    });
  }

  // The mean of the class's pattern and of noise. The label is the one that fill_noise() draws.
  void fill_features(uint64_t key, ClassifierFields roles, std::span<std::byte> out) const {
    const uint64_t label =
        fold_key(fold_key(key, roles.labels), 0) % range_of(schema().fields[roles.labels].classes);
    const uint64_t pattern = fold_key(fold_key(key_, kClassStream), label);
    const uint64_t noise = fold_key(key, roles.features);
    fill_elements(schema().fields[roles.features].dtype, out, [&](size_t index) {
      return (signed_unit(fold_key(pattern, index)) + signed_unit(fold_key(noise, index))) / 2;
    });
  }

  static void fill_noise(uint64_t key, const Field& field, std::span<std::byte> out) {
    const auto fill = [&](auto from_bits) {
      fill_elements(field.dtype, out,
                    [&](size_t index) { return from_bits(fold_key(key, index)); });
    };
    if (is_mask(field)) {
      fill_with(field.dtype, out, 1);
    } else if (!is_float(field.dtype)) {
      fill([&](uint64_t bits) { return bits % range_of(field.classes); });
    } else if (is_named(field, "label") || is_named(field, "target")) {
      fill([](uint64_t bits) { return (signed_unit(bits) + 1) / 2; });  // It may be a probability.
    } else {
      fill(signed_unit);
    }
  }

  std::optional<TokenFields> tokens_;
  std::optional<ClassifierFields> classifier_;
  uint64_t key_;
  bool evaluates_;
};

}  // namespace

std::unique_ptr<Dataset> make_synthetic(Schema schema, int64_t seed, DataUse use) {
  return std::make_unique<Synthetic>(std::move(schema), seed, use);
}

}  // namespace pipefit
