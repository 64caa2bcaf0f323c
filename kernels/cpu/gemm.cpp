#include "kernels/cpu/gemm.h"

#include <omp.h>

#include <cstdlib>
#include <mutex>
#include <oneapi/dnnl/dnnl.hpp>
#include <unordered_map>
#include <vector>

namespace pipefit::cpu {
namespace {

// oneDNN plans for, and runs on, as many threads as OpenMP offers the calling thread.
class OneThread {
 public:
  OneThread() { omp_set_num_threads(1); }
  ~OneThread() { omp_set_num_threads(before_); }
  OneThread(const OneThread&) = delete;

 private:
  int before_ = omp_get_max_threads();
};

// oneDNN keeps the code of its latest products, at about 0.4 MiB each, after we have dropped them.
// One job after another would fill its own limit of 1024. The user's setting of its variable
// stands.
void limit_cache() {
  constexpr int kCachedProducts = 128;
  static std::once_flag once;
  std::call_once(once, [] {
    if (!std::getenv("ONEDNN_PRIMITIVE_CACHE_CAPACITY")) {
      dnnl::set_primitive_cache_capacity(kCachedProducts);
    }
  });
}

dnnl::memory::desc matrix(int64_t rows, int64_t columns, MatrixStrides strides,
                          bool is_bfloat16 = false) {
  using Type = dnnl::memory::data_type;
  return {{rows, columns}, is_bfloat16 ? Type::bf16 : Type::f32, {strides.row, strides.column}};
}

// The engine must outlive the description.
dnnl::matmul::primitive_desc describe(const GemmShape& s, GemmCode code,
                                      const dnnl::engine& engine) {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_deterministic(true);
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  if (s.accumulate) {
    dnnl::post_ops add_to_output;
    add_to_output.append_sum();
    attributes.set_post_ops(add_to_output);
  }
  return {engine,
          matrix(s.m, s.k, s.a, code == GemmCode::kBFloat16),
          matrix(s.k, s.n, s.b, code == GemmCode::kBFloat16),
          s.bias ? matrix(1, s.n, {s.n, 1}) : dnnl::memory::desc(),
          matrix(s.m, s.n, s.c),
          attributes};
}

// One worker's handles, which are pointed at the operands of each call.
struct Worker {
  dnnl::stream stream;
  std::unordered_map<int, dnnl::memory> arguments;
};

}  // namespace

struct Gemm::Generated {
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::matmul primitive;
  std::vector<Worker> workers;
};

bool has_bfloat16_products() {
  const auto wanted = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & wanted) == wanted;
}

Bytes Gemm::scratch_bytes(const GemmShape& shape, GemmCode code) {
  if (code == GemmCode::kCompiled) return kLeastGemmScratch;
  const OneThread one_thread;
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  return describe(shape, code, engine).scratchpad_desc().get_size();
}

Gemm::Gemm(const GemmShape& shape, GemmCode code, int workers) : shape_(shape) {
  if (code == GemmCode::kCompiled) return;
  generated_ = std::make_shared<Generated>();
  limit_cache();
  const OneThread one_thread;
  const dnnl::engine& engine = generated_->engine;
  const dnnl::matmul::primitive_desc description = describe(shape, code, engine);
  generated_->primitive = dnnl::matmul(description);
  generated_->workers.resize(workers);
  for (Worker& worker : generated_->workers) {
    worker.stream = dnnl::stream(engine);
    for (const int role :
         {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS, DNNL_ARG_DST, DNNL_ARG_SCRATCHPAD}) {
      const dnnl::memory::desc layout = description.query_md(dnnl::query::exec_arg_md, role);
      if (!layout.is_zero()) worker.arguments[role] = {layout, engine, DNNL_MEMORY_NONE};
    }
  }
}

void Gemm::operator()(const GemmOperands& operands, int worker) const {
  if (!generated_) return routine_(shape_, operands);
  const OneThread one_thread;
  Worker& handles = generated_->workers[worker];
  const auto bind = [&](int role, const void* data) {
    if (const auto found = handles.arguments.find(role); found != handles.arguments.end()) {
      found->second.set_data_handle(const_cast<void*>(data));
    }
  };
  bind(DNNL_ARG_SRC, operands.a);
  bind(DNNL_ARG_WEIGHTS, operands.b);
  bind(DNNL_ARG_BIAS, operands.bias);
  bind(DNNL_ARG_DST, operands.c);
  bind(DNNL_ARG_SCRATCHPAD, operands.scratch.data());
  generated_->primitive.execute(handles.stream, handles.arguments);
  handles.stream.wait();
}

}  // namespace pipefit::cpu
