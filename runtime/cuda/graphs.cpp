#include "runtime/cuda/graphs.h"

#include "ir/error.h"

namespace pipefit::cuda {
namespace {

// Left for the kernels of sizes that have not run yet.
constexpr Bytes kLeastFree = 96 * kMiB;

// The calls have worked outside a capture, so an error here is the capture's own.
Owned<cudaGraph_t> captured(cudaStream_t stream, const std::function<void()>& calls) {
  // The threads of other ranks may allocate meanwhile.
  if (cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal) != cudaSuccess) return {};
  bool is_whole = true;
  try {
    calls();
  } catch (const Error&) {
    is_whole = false;
  }
  cudaGraph_t graph = nullptr;
  const cudaError_t status = cudaStreamEndCapture(stream, &graph);
  Owned<cudaGraph_t> owned(graph);
  return is_whole && status == cudaSuccess ? std::move(owned) : nullptr;
}

}  // namespace

Kernel capture_graph(cudaStream_t stream, const std::function<void()>& calls) {
  if (free_device_memory() < kLeastFree) return {};
  const Owned<cudaGraph_t> graph = captured(stream, calls);
  cudaGraphExec_t raw = nullptr;
  if (graph && cudaGraphInstantiateWithFlags(&raw, graph.get(), 0) == cudaSuccess) {
    const std::shared_ptr<CUgraphExec_st> ready(raw, Release());
    if (cudaGraphUpload(raw, stream) == cudaSuccess) {
      return [ready, stream](const KernelArgs&) {
        check(cudaGraphLaunch(ready.get(), stream), "cudaGraphLaunch");
      };
    }
  }
  static_cast<void>(cudaGetLastError());  // A library would take it for its own.
  return {};
}

}  // namespace pipefit::cuda
