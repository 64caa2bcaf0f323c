#pragma once

#include "runtime/data/dataset.h"
#include "runtime/data/image/image.h"
#include "runtime/data/options.h"
#include "runtime/data/roles.h"

namespace pipefit {

// Images with a label each, made into what a classifier takes as the options say.
class LabelledImages : public Dataset {
 public:
  Bindings dims(int64_t /*example*/) const final { return dims_; }
  void read(const Draw& draw, const Bindings& dims, Slots slots) const final;

 protected:
  // Throws InputError unless the model is a classifier. `what` is the data, as in "IDX files".
  LabelledImages(Schema wanted, DataOptions options, const char* what);

  // Settles the size and layout of the input, and checks the options against them. A model whose
  // input is not shaped as an image takes those of `common`, if all images have that size.
  void fit_model(const Image* common = nullptr);

  const Field& feature_field() const { return schema().fields[roles_.features]; }
  const Field& label_field() const { return schema().fields[roles_.labels]; }

  virtual Image image(int64_t example) const = 0;
  virtual double label(int64_t example) const = 0;

 private:
  using Size = DataOptions::Size;

  void choose_size(const Dim& height, const Dim& width);
  Size scaled_size(const Image& image) const;
  void transform(Image image, std::optional<uint64_t> key, std::span<std::byte> out) const;

  DataOptions options_;
  ClassifierFields roles_;
  Bindings dims_;
  Size size_;
  int64_t channels_ = 1;
  bool channels_last_ = false;
};

}  // namespace pipefit
