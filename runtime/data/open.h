#pragma once

#include <memory>

#include "runtime/data/dataset.h"
#include "runtime/data/options.h"

namespace pipefit {

struct DataRequest {
  std::string path;  // A file, a folder or "synthetic".
  DataUse use = DataUse::kTraining;
  DataOptions options;
  int64_t seed = 0;
  KnownClasses known;
};

// Finds out what kind of data it is. Throws InputError if it cannot give what the schema asks.
std::unique_ptr<Dataset> open_dataset(const DataRequest& request, Schema schema);

}  // namespace pipefit
