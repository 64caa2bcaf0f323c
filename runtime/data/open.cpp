#include "runtime/data/open.h"

#include "ir/error.h"
#include "runtime/data/synthetic.h"
#include "runtime/data/text.h"

namespace pipefit {

std::unique_ptr<Dataset> open_dataset(const DataRequest& request, Schema schema) {
  if (request.path == "synthetic") {
    return make_synthetic(std::move(schema), request.seed, request.use);
  }
  try {
    return open_text(request.path, std::move(schema));
  } catch (const Error& error) {
    throw InputError(error.what());  // Before the run, even a failed read is the input's fault.
  }
}

}  // namespace pipefit
