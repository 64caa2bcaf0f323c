// The entry point for libFuzzer. PIPEFIT_FUZZ_TARGET names the target.

#include <cstdint>
#include <cstdlib>

#include "ir/error.h"
#include "tests/fuzz/targets.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const char* const name = std::getenv("PIPEFIT_FUZZ_TARGET");
  static const pipefit::FuzzTarget target = pipefit::fuzz_targets().at(name ? name : "");
  try {
    target({reinterpret_cast<const char*>(data), size});
  } catch (const pipefit::InputError&) {
    return 0;
  }
  return 0;
}
