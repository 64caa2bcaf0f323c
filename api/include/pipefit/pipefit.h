#pragma once

// pipefit's C++ interface: build a Graph, plan() it, and train it with a Trainer. Include this
// header alone. The namespace v1 keeps these names apart from the library's internal ones.

#include "pipefit/error.h"
#include "pipefit/graph.h"
#include "pipefit/layers.h"
#include "pipefit/trainer.h"

namespace pipefit {
using namespace v1;
}
