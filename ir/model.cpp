#include "ir/model.h"

namespace pipefit {

int64_t Model::parameter_count() const {
  int64_t count = 0;
  for (const Weight& weight : weights) {
    if (weight.kind != Weight::Kind::kParameter) continue;
    count = checked_add(count, element_count(graph.value(weight.value).type.shape).constant());
  }
  return count;
}

bool Model::has_norm_groups() const {
  for (ValueId id = 0; id < graph.value_count(); ++id) {
    if (element_count(graph.value(id).type.shape).depends_on(kNormGroup)) return true;
  }
  return false;
}

}  // namespace pipefit
