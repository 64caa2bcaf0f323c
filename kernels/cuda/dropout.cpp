#include "kernels/cuda/device/dropout.h"

#include "ir/random.h"
#include "kernels/cuda/families.h"
#include "kernels/cuda/grid.h"

namespace pipefit::cuda {
namespace {

Kernel make_dropout(const Context& context, const KernelSpec& spec) {
  const double rate = spec.attributes.real("rate");
  const int64_t count = spec.outputs[0].count(), examples = spec.attributes.integer("examples");
  const int64_t width = examples == 0 ? count : spec.attributes.integer("inner");
  const Dropout sizes = {
      .rows = count / width,
      .width = width,
      .by_example = examples != 0,
      .examples = divisor_of(examples),
      .stream = spec.attributes.integer("stream"),
      .threshold = dropout_threshold(rate),
      .factor = static_cast<float>(1 / (1 - rate)),
      .uniform = spec.attributes.has("uniform") && spec.attributes.flag("uniform")};
  return [=, grid = row_grid(context, sizes.rows, width)](const KernelArgs& args) {
    Dropout dropout = sizes;
    dropout.x = args.input<float>(0);
    dropout.random_state = args.input<int64_t>(1);
    dropout.y = args.output<float>(0);
    launch(context, drop_elements, grid, dropout);
  };
}

}  // namespace

std::vector<CudaOp> dropout_ops() { return {{"dropout", make_dropout}}; }

}  // namespace pipefit::cuda
