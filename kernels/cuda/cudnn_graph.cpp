#include "kernels/cuda/cudnn_graph.h"

#include <algorithm>
#include <array>

namespace pipefit::cuda {
namespace {

constexpr int64_t kMostEngines = 8;

// A descriptor while its attributes are set.
class Described {
 public:
  explicit Described(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t raw = nullptr;
    check(cudnnBackendCreateDescriptor(type, &raw), "cudnnBackendCreateDescriptor");
    descriptor_ = {raw, [](void* old) {
                     check_release(cudnnBackendDestroyDescriptor(old),
                                   "cudnnBackendDestroyDescriptor");
                   }};
  }

  template <class T>
  Described& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                 const T& value) {
    return set_all(name, type, std::array{value});
  }
  Described& set(cudnnBackendAttributeName_t name, const Backend& other) {
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, other.get());
  }

  template <class Values>
  Described& set_all(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                     const Values& values) {
    check(cudnnBackendSetAttribute(descriptor_.get(), name, type, std::ssize(values),
                                   static_cast<const void*>(values.data())),
          "cudnnBackendSetAttribute");
    return *this;
  }

  // For cuDNN to fill in.
  const Backend& blank() const { return descriptor_; }

  // Null if cuDNN will not have it, for which it has many codes.
  Backend if_accepted() const {
    return cudnnBackendFinalize(descriptor_.get()) == CUDNN_STATUS_SUCCESS ? descriptor_ : nullptr;
  }

  Backend done() const {
    check(cudnnBackendFinalize(descriptor_.get()), "cudnnBackendFinalize");
    return descriptor_;
  }

 private:
  Backend descriptor_;
};

// Gives how many elements it wrote, which is none if it fails.
int64_t get(const Backend& from, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
            int64_t room, void* elements) {
  int64_t count = 0;
  const cudnnStatus_t status =
      cudnnBackendGetAttribute(from.get(), name, type, room, &count, elements);
  return status == CUDNN_STATUS_SUCCESS ? std::min(count, room) : 0;
}

std::vector<void*> raw(const std::vector<Backend>& all) {
  std::vector<void*> descriptors(all.size());
  std::ranges::transform(all, descriptors.begin(), [](const Backend& one) { return one.get(); });
  return descriptors;
}

std::vector<Backend> ranked_configurations(const Backend& graph) {
  const Backend heuristic =
      Described(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
          .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
          .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, CUDNN_HEUR_MODE_A)
          .if_accepted();
  if (!heuristic) return {};
  std::vector<Backend> all(kMostEngines);
  for (Backend& one : all) one = Described(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).blank();
  all.resize(get(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                 kMostEngines, static_cast<void*>(raw(all).data())));
  return all;
}

bool is_deterministic(const Backend& configuration) {
  const Backend engine = Described(CUDNN_BACKEND_ENGINE_DESCRIPTOR).blank();
  if (get(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
          static_cast<void*>(raw({engine}).data())) == 0)
    return false;
  std::vector<cudnnBackendNumericalNote_t> notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  notes.resize(get(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                   std::ssize(notes), notes.data()));
  return std::ranges::count(notes, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) == 0;
}

Described pointwise(cudnnPointwiseMode_t mode, cudnnDataType_t math) {
  return Described(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
      .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
      .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, math);
}

}  // namespace

void CudnnPlan::run(cudnnHandle_t cudnn, std::vector<void*> addresses, std::byte* scratch) const {
  for (const float& scalar : scalars) addresses.push_back(const_cast<float*>(&scalar));
  const Backend pack =
      Described(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
          .set_all(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, ids)
          .set_all(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses)
          .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, scratch)
          .done();
  check(cudnnBackendExecute(cudnn, plan.get(), pack.get()), "cudnnBackendExecute");
}

CudnnGraph::Tensor CudnnGraph::add_tensor(Place place, cudnnDataType_t type, const Extents& shape,
                                          const Extents& strides) {
  const int64_t id = ++last_id_;
  if (place != Place::kInside) (place == Place::kMemory ? stored_ids_ : scalar_ids_).push_back(id);
  return {parts_.emplace_back(
              Described(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
                  .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type)
                  .set_all(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, shape)
                  .set_all(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, strides)
                  .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
                  .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64,
                       int64_t{place == Place::kByValue ? 4 : 16})
                  .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, place == Place::kInside)
                  .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, place == Place::kByValue)
                  .done()),
          shape};
}

CudnnGraph::Tensor CudnnGraph::stored(cudnnDataType_t type, const Extents& shape,
                                      const Extents& strides) {
  return add_tensor(Place::kMemory, type, shape, strides);
}

CudnnGraph::Tensor CudnnGraph::inner(cudnnDataType_t type, const Extents& shape,
                                     const Extents& strides) {
  return add_tensor(Place::kInside, type, shape, strides);
}

CudnnGraph::Tensor CudnnGraph::inner(const Extents& shape, cudnnDataType_t type) {
  return inner(type, shape, dense_strides(shape));
}

CudnnGraph::Tensor CudnnGraph::scalar(float value) {
  scalars_.push_back(value);
  return add_tensor(Place::kByValue, CUDNN_DATA_FLOAT, {1, 1, 1, 1}, {1, 1, 1, 1});
}

CudnnGraph::Tensor CudnnGraph::product(const Tensor& a, const Tensor& b, Tensor result) {
  const Backend how = parts_.emplace_back(
      Described(CUDNN_BACKEND_MATMUL_DESCRIPTOR)
          .set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .done());
  operations_.push_back(Described(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
                            .set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, a.descriptor)
                            .set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, b.descriptor)
                            .set(CUDNN_ATTR_OPERATION_MATMUL_CDESC, result.descriptor)
                            .set(CUDNN_ATTR_OPERATION_MATMUL_DESC, how)
                            .if_accepted());
  return result;
}

CudnnGraph::Tensor CudnnGraph::reduce(cudnnReduceTensorOp_t how, const Tensor& x, Tensor result) {
  const Backend reduction = parts_.emplace_back(
      Described(CUDNN_BACKEND_REDUCTION_DESCRIPTOR)
          .set(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, how)
          .set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .done());
  operations_.push_back(Described(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
                            .set(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x.descriptor)
                            .set(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, result.descriptor)
                            .set(CUDNN_ATTR_OPERATION_REDUCTION_DESC, reduction)
                            .if_accepted());
  return result;
}

CudnnGraph::Tensor CudnnGraph::reshape(const Tensor& x, Tensor result) {
  operations_.push_back(Described(CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
                            .set(CUDNN_ATTR_OPERATION_RESHAPE_XDESC, x.descriptor)
                            .set(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, result.descriptor)
                            .if_accepted());
  return result;
}

CudnnGraph::Tensor CudnnGraph::add_map(const Backend& how, const std::vector<Tensor>& inputs,
                                       Tensor result) {
  constexpr std::array kInputs = {CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                                  CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                                  CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
  Described operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, parts_.emplace_back(how));
  for (size_t i = 0; i < inputs.size(); ++i) operation.set(kInputs.at(i), inputs[i].descriptor);
  operations_.push_back(
      operation.set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result.descriptor).if_accepted());
  return result;
}

CudnnGraph::Tensor CudnnGraph::index(int64_t axis, const Tensor& x, Tensor result) {
  return add_map(pointwise(CUDNN_POINTWISE_GEN_INDEX, CUDNN_DATA_INT32)
                     .set(CUDNN_ATTR_POINTWISE_AXIS, CUDNN_TYPE_INT64, axis)
                     .done(),
                 {x}, std::move(result));
}

CudnnGraph::Tensor CudnnGraph::map(cudnnPointwiseMode_t mode, const std::vector<Tensor>& inputs,
                                   Tensor result) {
  const cudnnDataType_t math =
      mode == CUDNN_POINTWISE_CMP_GE ? CUDNN_DATA_BOOLEAN : CUDNN_DATA_FLOAT;
  return add_map(pointwise(mode, math).done(), inputs, std::move(result));
}

CudnnPlan CudnnGraph::build(cudnnHandle_t cudnn) const {
  if (std::ranges::count(operations_, Backend()) > 0) return {};
  const Backend graph =
      Described(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
          .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, cudnn)
          .set_all(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, raw(operations_))
          .if_accepted();
  if (!graph) return {};
  CudnnPlan built{.ids = stored_ids_, .scalars = scalars_};
  built.ids.insert(built.ids.end(), scalar_ids_.begin(), scalar_ids_.end());
  for (const Backend& configuration : ranked_configurations(graph)) {
    if (!is_deterministic(configuration)) continue;
    built.plan = Described(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                     .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, cudnn)
                     .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration)
                     .if_accepted();
    if (built.plan && get(built.plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
                          &built.workspace) == 1)
      return built;
  }
  return {};
}

}  // namespace pipefit::cuda
