#pragma once

#include <memory>

#include "kernels/cpu/simd/gemm.h"
#include "kernels/hints.h"

namespace pipefit::cpu {

enum class GemmCode {
  kGenerated,  // By oneDNN for this shape, which takes milliseconds and about 0.4 MiB.
  kCompiled,   // gemm_routine(), which is about as fast and costs nothing to make.
  kBFloat16,   // By oneDNN, for factors of that type. The operands point to their bits.
};

// Whether this processor multiplies bfloat16 faster than float32.
bool has_bfloat16_products();

inline GemmCode gemm_code(const KernelSpec& spec) {
  return sizes_vary(spec) ? GemmCode::kCompiled : GemmCode::kGenerated;
}

// A matrix product, on the calling thread alone.
class Gemm {
 public:
  // The least that it needs. Found without generating any code.
  static Bytes scratch_bytes(const GemmShape& shape, GemmCode code);

  // Several workers may call it at once, each under its own number.
  Gemm(const GemmShape& shape, GemmCode code, int workers);

  void operator()(const GemmOperands& operands, int worker) const;

 private:
  struct Generated;

  GemmShape shape_;
  GemmRoutine routine_ = gemm_routine();
  std::shared_ptr<Generated> generated_;  // Null for compiled code.
};

}  // namespace pipefit::cpu
