#include "runtime/data/roles.h"

#include <algorithm>

namespace pipefit {
namespace {

using Fallback = Input::Fallback;

std::optional<TokenFields> token_fields(const Schema& schema, size_t inputs, size_t labels) {
  const Field &ids = schema.fields[inputs], &targets = schema.fields[labels];
  if (ids.dtype != DType::kInt64 || targets.dtype != DType::kInt64) return std::nullopt;
  if (ids.shape != targets.shape || ids.shape.size() != 1) return std::nullopt;
  const int64_t length = ids.shape[0].evaluate(schema.largest());
  if (length < 1) return std::nullopt;
  const auto [fewer, more] = std::minmax(ids.classes, targets.classes);
  return TokenFields{inputs, labels, length, fewer > 0 ? fewer : more,
                     targets.fallback != Fallback::kSameTokens};
}

}  // namespace

std::optional<TokenFields> find_token_fields(const Schema& schema) {
  for (size_t index = 0; index < schema.fields.size(); ++index) {
    const Field& field = schema.fields[index];
    if (field.fallback == Fallback::kSameTokens || field.fallback == Fallback::kNextTokens) {
      return token_fields(schema, field.source, index);
    }
  }
  const std::optional<size_t> inputs = schema.find("input_ids"), labels = schema.find("labels");
  if (!inputs || !labels || schema.fields.size() != 2) return std::nullopt;
  return token_fields(schema, *inputs, *labels);
}

std::optional<ClassifierFields> find_classifier_fields(const Schema& schema) {
  std::optional<size_t> features, labels;
  for (size_t index = 0; index < schema.fields.size(); ++index) {
    const Field& field = schema.fields[index];
    if (!field.needed) continue;
    const bool is_label = element_count(field.shape) == 1;
    std::optional<size_t>& role = is_label ? labels : features;
    if (role || !(is_label || is_float(field.dtype))) return std::nullopt;
    role = index;
  }
  if (!features || !labels) return std::nullopt;
  return ClassifierFields{*features, *labels};
}

}  // namespace pipefit
