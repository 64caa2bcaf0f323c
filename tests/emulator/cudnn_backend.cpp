// cuDNN's descriptors for graphs, and their execution. From compute capability 8.0 every graph has
// two engines, of which the first is not deterministic.

#include "tests/emulator/cudnn_handle.h"
#include "tests/emulator/cudnn_operations.h"

namespace pipefit::emulator {
namespace {

constexpr int64_t kEngines = 2, kEngineWorkspace = 4096;

Descriptor& descriptor_at(cudnnBackendDescriptor_t raw) { return *static_cast<Descriptor*>(raw); }

size_t element_bytes(cudnnBackendAttributeType_t type) {
  if (type == CUDNN_TYPE_BOOLEAN) return 1;
  return type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_HANDLE ? 8
                                                                                              : 4;
}

void set_value(Descriptor& to, cudnnBackendAttributeName_t name, const void* data, size_t size) {
  const auto* bytes = static_cast<const std::byte*>(data);
  to.values[name].assign(bytes, bytes + size);
}

void add_engines(Descriptor& heuristic) {
  std::vector<Descriptor>& results = heuristic.parts[CUDNN_ATTR_ENGINEHEUR_RESULTS];
  for (int64_t index = 0; index < kEngines && capability() >= 80; ++index) {
    Descriptor engine{CUDNN_BACKEND_ENGINE_DESCRIPTOR, true};
    engine.parts[CUDNN_ATTR_ENGINE_OPERATION_GRAPH] = {
        heuristic.part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH)};
    const auto note =
        index == 0 ? CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC : CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
    set_value(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, &note, sizeof note);
    results.push_back({CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, true});
    results.back().parts[CUDNN_ATTR_ENGINECFG_ENGINE] = {engine};
  }
}

// Scalars are read on the host, at the call.
GraphArguments arguments_of(const std::vector<Descriptor>& operations, const Descriptor& pack) {
  GraphArguments arguments;
  const auto ids = pack.all<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const auto addresses = pack.all<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  for (size_t i = 0; i < ids.size(); ++i) arguments.addresses[ids[i]] = addresses.at(i);
  for (const Descriptor& tensor : tensors_of(operations)) {
    if (tensor.one<uint8_t>(CUDNN_ATTR_TENSOR_IS_BY_VALUE) == 0) continue;
    const auto id = tensor.one<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID);
    arguments.scalars[id] = *static_cast<const float*>(arguments.addresses.at(id));
  }
  return arguments;
}

}  // namespace
}  // namespace pipefit::emulator

using namespace pipefit::emulator;

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t* descriptor) {
  *descriptor = new Descriptor{type};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  delete &descriptor_at(descriptor);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t raw,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void* elements) {
  Descriptor& descriptor = descriptor_at(raw);
  if (descriptor.is_final) return refuse(CUDNN_STATUS_BAD_PARAM, __func__, "it is finalized");
  if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    set_value(descriptor, name, elements, count * element_bytes(type));
    return CUDNN_STATUS_SUCCESS;
  }
  for (int64_t i = 0; i < count; ++i) {
    const Descriptor& part = descriptor_at(static_cast<void* const*>(elements)[i]);
    if (!part.is_final) return refuse(CUDNN_STATUS_BAD_PARAM, __func__, "a part is not finalized");
    descriptor.parts[name].push_back(part);
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t raw) {
  Descriptor& descriptor = descriptor_at(raw);
  if (descriptor.type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) add_engines(descriptor);
  if (descriptor.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
    set_value(descriptor, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, &kEngineWorkspace,
              sizeof kEngineWorkspace);
  descriptor.is_final = true;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t raw,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t room,
                                       int64_t* count, void* elements) {
  const Descriptor& descriptor = descriptor_at(raw);
  const bool wants_parts = type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
  if (!descriptor.is_final ||
      !(wants_parts ? descriptor.parts.contains(name) : descriptor.values.contains(name)))
    return refuse(CUDNN_STATUS_BAD_PARAM, __func__, "it is not finalized, or lacks the attribute");
  if (wants_parts) {
    const std::vector<Descriptor>& parts = descriptor.parts.at(name);
    *count = std::min<int64_t>(room, std::ssize(parts));
    for (int64_t i = 0; i < *count; ++i) descriptor_at(static_cast<void**>(elements)[i]) = parts[i];
  } else {
    const std::vector<std::byte>& bytes = descriptor.values.at(name);
    *count = std::min<int64_t>(room, bytes.size() / element_bytes(type));
    std::memcpy(elements, bytes.data(), *count * element_bytes(type));
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t pack) {
  const Descriptor& engine = descriptor_at(plan)
                                 .part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)
                                 .part(CUDNN_ATTR_ENGINECFG_ENGINE);
  if (engine.one<cudnnBackendNumericalNote_t>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) ==
      CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC)
    return refuse(CUDNN_STATUS_NOT_SUPPORTED, __func__, "the engine's sums would vary");
  const std::vector<Descriptor>& operations =
      engine.part(CUDNN_ATTR_ENGINE_OPERATION_GRAPH).parts.at(CUDNN_ATTR_OPERATIONGRAPH_OPS);
  const auto work = [operations, arguments = arguments_of(operations, descriptor_at(pack)),
                     workspace =
                         descriptor_at(pack).one<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE)] {
    scribble(workspace, kEngineWorkspace);
    run_operations(operations, arguments);
    ++machine().counts.cudnn_graph_runs;
  };
  return enqueue(handle->stream, "cudnnBackendExecute", work) == cudaSuccess
             ? CUDNN_STATUS_SUCCESS
             : CUDNN_STATUS_EXECUTION_FAILED;
}

// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
