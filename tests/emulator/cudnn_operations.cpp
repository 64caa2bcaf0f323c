#include "tests/emulator/cudnn_operations.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "tests/emulator/library.h"
#include "tests/emulator/product.h"

namespace pipefit::emulator {
namespace {

using Index = std::array<int64_t, 4>;

Index index_of(const Descriptor& tensor, cudnnBackendAttributeName_t name) {
  const auto numbers = tensor.all<int64_t>(name);
  if (numbers.size() != 4) fault("only tensors of four axes are emulated");
  return {numbers[0], numbers[1], numbers[2], numbers[3]};
}

int64_t dot(const Index& a, const Index& b) {
  return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3];
}

template <class Visit>
void for_each_index(const Index& shape, Visit visit) {
  for (int64_t i = 0; i < shape[0] * shape[1] * shape[2] * shape[3]; ++i)
    visit(Index{i / shape[3] / shape[2] / shape[1], i / shape[3] / shape[2] % shape[1],
                i / shape[3] % shape[2], i % shape[3]});
}

// A tensor's numbers, laid out as its strides say.
struct Array {
  Index shape, strides;
  Format format;
  std::vector<float> values;

  explicit Array(const Descriptor& tensor, float start = 0)
      : shape(index_of(tensor, CUDNN_ATTR_TENSOR_DIMENSIONS)),
        strides(index_of(tensor, CUDNN_ATTR_TENSOR_STRIDES)),
        values(dot({shape[0] - 1, shape[1] - 1, shape[2] - 1, shape[3] - 1}, strides) + 1, start) {
    const auto type = tensor.one<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE);
    format = type == CUDNN_DATA_BFLOAT16 ? Format::kBFloat16
             : type == CUDNN_DATA_HALF   ? Format::kFloat16
                                         : Format::kFloat32;
  }

  // An axis of size 1 is broadcast.
  int64_t offset(Index at) const {
    for (size_t axis = 0; axis < at.size(); ++axis) at[axis] = shape[axis] == 1 ? 0 : at[axis];
    return dot(at, strides);
  }
  float operator()(const Index& at) const { return values[offset(at)]; }
  float& operator[](const Index& at) { return values[offset(at)]; }

  Matrix matrix(int64_t example, int64_t head) const {
    return {&values[offset({example, head, 0, 0})], shape[2], shape[3], strides[2], strides[3]};
  }

  void require_broadcast_to(const Index& whole) const {
    const auto fits = [](int64_t size, int64_t full) { return size == 1 || size == full; };
    if (!std::ranges::equal(shape, whole, fits)) fault("the shapes of an operation do not match");
  }
};

float apply(cudnnPointwiseMode_t mode, float x, float b, float t) {
  switch (mode) {
    case CUDNN_POINTWISE_ADD:
      return x + b;
    case CUDNN_POINTWISE_SUB:
      return x - b;
    case CUDNN_POINTWISE_MUL:
      return x * b;
    case CUDNN_POINTWISE_DIV:
      return x / b;
    case CUDNN_POINTWISE_EXP:
      return std::exp(x);
    case CUDNN_POINTWISE_LOG:
      return std::log(x);
    case CUDNN_POINTWISE_CMP_GE:
      return x >= b ? 1 : 0;
    case CUDNN_POINTWISE_BINARY_SELECT:
      return t != 0 ? x : b;
    default:
      fault("that pointwise mode is not emulated");
  }
}

class Run {
 public:
  explicit Run(const GraphArguments& arguments) : arguments_(arguments) {}

  void compute(const Descriptor& operation) {
    switch (operation.type) {
      case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
        return multiply(operation);
      case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
        return reduce(operation);
      case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR:
        return reshape(operation);
      case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR:
        return map(operation);
      default:
        fault("that operation is not emulated");
    }
  }

 private:
  static int64_t id_of(const Descriptor& tensor) {
    return tensor.one<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID);
  }

  void* address_of(const Descriptor& tensor, const Array& array) const {
    const auto found = arguments_.addresses.find(id_of(tensor));
    if (found == arguments_.addresses.end()) fault("a tensor is neither given nor computed");
    if (reinterpret_cast<uintptr_t>(found->second) %
            tensor.one<int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT) !=
        0)
      fault("a tensor is less aligned than it says", cudaErrorMisalignedAddress);
    require_elements(array.format, found->second, array.values.size(), "a tensor");
    return found->second;
  }

  const Array& read(const Descriptor& tensor) {
    const auto [known, is_new] = arrays_.try_emplace(id_of(tensor), tensor);
    Array& array = known->second;
    if (!is_new) return array;
    if (arguments_.scalars.contains(known->first)) {
      array.values[0] = arguments_.scalars.at(known->first);
      return array;
    }
    const void* data = address_of(tensor, array);
    for_each_index(array.shape,
                   [&](Index at) { array[at] = load(array.format, data, array.offset(at)); });
    return array;
  }

  void write(const Descriptor& tensor, Array array) {
    const bool is_virtual = tensor.one<uint8_t>(CUDNN_ATTR_TENSOR_IS_VIRTUAL) != 0;
    std::vector<float> inside(is_virtual ? array.values.size() : 0);
    void* data = is_virtual ? inside.data() : address_of(tensor, array);
    for_each_index(array.shape, [&](Index at) {
      store(array.format, data, array.offset(at), array[at]);
      array[at] = load(array.format, data, array.offset(at));
    });
    if (!arrays_.emplace(id_of(tensor), std::move(array)).second)
      fault("a tensor is written twice");
  }

  void multiply(const Descriptor& operation) {
    const Array& a = read(operation.part(CUDNN_ATTR_OPERATION_MATMUL_ADESC));
    const Array& b = read(operation.part(CUDNN_ATTR_OPERATION_MATMUL_BDESC));
    const Descriptor& result = operation.part(CUDNN_ATTR_OPERATION_MATMUL_CDESC);
    Array c(result);
    const Index& n = c.shape;
    if (a.shape != Index{n[0], n[1], n[2], b.shape[2]} ||
        b.shape != Index{n[0], n[1], a.shape[3], n[3]})
      fault("the shapes of a product do not match");
    std::vector<float> matrix;
    for_each_index(n, [&](Index at) {
      if (at[2] == 0 && at[3] == 0)
        matrix = product(a.matrix(at[0], at[1]), b.matrix(at[0], at[1]));
      c[at] = matrix[at[2] * n[3] + at[3]];
    });
    write(result, std::move(c));
  }

  void reduce(const Descriptor& operation) {
    const bool is_max =
        operation.part(CUDNN_ATTR_OPERATION_REDUCTION_DESC)
            .one<cudnnReduceTensorOp_t>(CUDNN_ATTR_REDUCTION_OPERATOR) == CUDNN_REDUCE_TENSOR_MAX;
    const Array& x = read(operation.part(CUDNN_ATTR_OPERATION_REDUCTION_XDESC));
    const Descriptor& result = operation.part(CUDNN_ATTR_OPERATION_REDUCTION_YDESC);
    Array y(result, is_max ? -INFINITY : 0);
    y.require_broadcast_to(x.shape);
    for_each_index(x.shape,
                   [&](Index at) { y[at] = is_max ? std::max(y[at], x(at)) : y[at] + x(at); });
    write(result, std::move(y));
  }

  // The same memory under other sizes and strides.
  void reshape(const Descriptor& operation) {
    const Array& x = read(operation.part(CUDNN_ATTR_OPERATION_RESHAPE_XDESC));
    const Descriptor& result = operation.part(CUDNN_ATTR_OPERATION_RESHAPE_YDESC);
    Array y(result);
    if (y.values.size() != x.values.size()) fault("a reshape changes the extent");
    y.values = x.values;
    write(result, std::move(y));
  }

  void map(const Descriptor& operation) {
    const Descriptor& how = operation.part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    const Descriptor& result = operation.part(CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
    Array y(result);
    const auto input = [&](cudnnBackendAttributeName_t name) -> const Array& {
      const Array& x = read(operation.part(
          operation.parts.contains(name) ? name : CUDNN_ATTR_OPERATION_POINTWISE_XDESC));
      x.require_broadcast_to(y.shape);
      return x;
    };
    const Array &x = input(CUDNN_ATTR_OPERATION_POINTWISE_XDESC),
                &b = input(CUDNN_ATTR_OPERATION_POINTWISE_BDESC),
                &t = input(CUDNN_ATTR_OPERATION_POINTWISE_TDESC);
    const auto mode = how.one<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE);
    if (mode == CUDNN_POINTWISE_GEN_INDEX) {
      const auto axis = how.one<int64_t>(CUDNN_ATTR_POINTWISE_AXIS);
      for_each_index(y.shape, [&](Index at) { y[at] = static_cast<float>(at.at(axis)); });
    } else {
      for_each_index(y.shape, [&](Index at) { y[at] = apply(mode, x(at), b(at), t(at)); });
    }
    write(result, std::move(y));
  }

  const GraphArguments& arguments_;
  std::map<int64_t, Array> arrays_;
};

}  // namespace

std::vector<Descriptor> tensors_of(const std::vector<Descriptor>& operations) {
  std::vector<Descriptor> tensors;
  for (const Descriptor& operation : operations) {
    for (const auto& [name, parts] : operation.parts) {
      if (parts[0].type == CUDNN_BACKEND_TENSOR_DESCRIPTOR) tensors.push_back(parts[0]);
    }
  }
  return tensors;
}

void run_operations(const std::vector<Descriptor>& operations, const GraphArguments& arguments) {
  Run run(arguments);
  for (const Descriptor& operation : operations) run.compute(operation);
}

}  // namespace pipefit::emulator
