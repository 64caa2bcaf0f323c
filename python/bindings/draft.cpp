#include "python/bindings/bindings.h"

namespace pipefit {

void bind_draft(nanobind::module_&) {}

}  // namespace pipefit
