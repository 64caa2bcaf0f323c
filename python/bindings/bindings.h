#pragma once

// The parts of the extension module pipefit._native. Its class Model is held by shared_ptr.

#include <nanobind/nanobind.h>
#include <nanobind/stl/shared_ptr.h>

#include "ir/model.h"

namespace pipefit {

namespace nb = nanobind;

void bind_model(nanobind::module_& native);
void bind_session(nanobind::module_& native);

// Adds the submodule `draft`, with which the exporter builds a Model.
void bind_draft(nanobind::module_& native);

}  // namespace pipefit
