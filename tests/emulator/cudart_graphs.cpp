// The runtime's calls for graphs, which here are lists of the work captured from one stream.

#include <cuda_runtime.h>

#include "tests/emulator/scheduler.h"

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

struct CUgraph_st {
  int device;
  std::vector<pipefit::emulator::Work> work;
};
struct CUgraphExec_st : CUgraph_st {};

using namespace pipefit::emulator;

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode) {
  return call(__func__, [&](Lock&) {
    require(handle != nullptr, "it is the default stream", cudaErrorStreamCaptureUnsupported);
    const auto stream = own_stream(handle);
    require(!stream->captured, "the stream is being captured", cudaErrorIllegalState);
    stream->captured.emplace();
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  return call(__func__, [&](Lock&) {
    const auto stream = own_stream(handle);
    require(stream->captured.has_value(), "the stream is not being captured",
            cudaErrorIllegalState);
    *graph = new CUgraph_st{stream->device, std::move(*stream->captured)};
    stream->captured.reset();
  });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* ready, cudaGraph_t graph,
                                          unsigned long long flags) {
  return call(__func__, [&](Lock&) {
    require(graph != nullptr && flags == 0, "no graph, or unknown flags");
    *ready = new CUgraphExec_st{*graph};
  });
}

cudaError_t cudaGraphUpload(cudaGraphExec_t ready, cudaStream_t stream) {
  return call(__func__, [&](Lock&) {
    require(own_stream(stream)->device == ready->device, "the graph is another device's");
  });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t ready, cudaStream_t handle) {
  return call(__func__, [&](Lock&) {
    const auto stream = own_stream(handle);
    require(stream->device == ready->device, "the graph is another device's");
    for (const Work& work : ready->work) submit(stream, work);
    ++machine().counts.graph_launches;
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t ready) {
  delete ready;
  return cudaSuccess;
}

// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
