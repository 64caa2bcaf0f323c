#pragma once

// What a Graph is built from. Layouts, weight names and initial distributions are PyTorch's. The
// first axis of every tensor is the batch.

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace pipefit::v1 {

// The length of an axis: a number, or what Layers::dimension() gives.
class Size {
 public:
  Size(std::int64_t length) : length_(length) {}

 private:
  friend struct Internal;
  std::int64_t length_;
  std::string dimension_;
};

// A value of a graph. It can be used only during the call of `build` that made it.
class Tensor {
 private:
  friend struct Internal;
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

// Of a convolution or a pool. Each holds for both height and width. A stride of 0 is PyTorch's
// default: 1 for a convolution, and the size for a pool.
struct Window {
  std::int64_t size = 1, stride = 0, padding = 0;
};

// Declares inputs, layers with weights, and the loss. A layer's name is the prefix of its weights'
// names, and plans call it that.
class Layers {
 public:
  Layers(const Layers&) = delete;
  Layers& operator=(const Layers&) = delete;

  // A size that may differ from batch to batch, from 1 to `largest`. --dim narrows that.
  Size dimension(const std::string& name, std::int64_t largest);

  // `example` is the shape without the batch. The first is of floats, and the second of integers
  // below `classes`.
  Tensor input(const std::string& name, const std::vector<Size>& example);
  Tensor ids(const std::string& name, const std::vector<Size>& example, std::int64_t classes);

  Tensor linear(const std::string& name, const Tensor& x, std::int64_t features);
  Tensor conv2d(const std::string& name, const Tensor& x, std::int64_t channels, Window window);
  Tensor layer_norm(const std::string& name, const Tensor& x);  // Over the last axis.
  Tensor batch_norm(const std::string& name, const Tensor& x);  // Channels are axis 1.

  // `ids` is an input, and the table has a row for each of its classes.
  Tensor embedding(const std::string& name, const Tensor& ids, std::int64_t width);

  // x [batch, length, width] plus a learned row for each position.
  Tensor add_positions(const std::string& name, const Tensor& x);

  // Each adds a mean over the whole batch to the loss. A cross-entropy's targets are what ids()
  // gave.
  void cross_entropy(const Tensor& logits, const Tensor& targets);
  void squared_error(const Tensor& x, const Tensor& targets);

 private:
  friend struct Internal;
  struct Impl;
  explicit Layers(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}
  std::shared_ptr<Impl> impl_;
};

// These broadcast as NumPy does.
Tensor operator+(const Tensor& a, const Tensor& b);
Tensor operator-(const Tensor& a, const Tensor& b);
Tensor operator*(const Tensor& a, const Tensor& b);
Tensor operator*(const Tensor& x, double factor);
inline Tensor operator*(double factor, const Tensor& x) { return x * factor; }

Tensor relu(const Tensor& x);
Tensor gelu(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor sigmoid(const Tensor& x);
Tensor dropout(const Tensor& x, double rate);  // Only in training.

Tensor max_pool(const Tensor& x, Window window);
Tensor flatten(const Tensor& x);         // All axes but the batch.
Tensor mean(const Tensor& x, int axis);  // A negative axis counts from the end.

// Scaled dot-product attention of tensors [batch, length, width], whose width the heads share.
enum class Mask { kNone, kCausal };
Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                 std::int64_t heads, Mask mask = Mask::kNone);

}  // namespace pipefit::v1
