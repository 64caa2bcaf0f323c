#pragma once

// Which inputs play which part, in the kinds of model that data without names can feed.

#include <optional>

#include "runtime/data/schema.h"

namespace pipefit {

// A language model has int64 tokens, and labels of the same length that come from them.
struct TokenFields {
  size_t inputs = 0;
  size_t labels = 0;
  int64_t length = 0;      // The largest.
  int64_t vocabulary = 0;  // 0 if the model does not say.
  bool shifted = true;     // Each label is the next token. Otherwise the model shifts them itself.
};

std::optional<TokenFields> find_token_fields(const Schema& schema);

// A classifier has one float input, and one label for each example.
struct ClassifierFields {
  size_t features = 0;
  size_t labels = 0;
};

std::optional<ClassifierFields> find_classifier_fields(const Schema& schema);

}  // namespace pipefit
