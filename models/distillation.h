#pragma once

// Dataset distillation (Wang, Zhu, Torralba and Efros 2018, arXiv 1811.10959), as a model like any
// other. Its forward pass trains a classifier on synthetic images, and its loss is the result's on
// a real batch. Its parameters are the pixels and the learning rates.

#include <string>

#include "ir/model.h"

namespace pipefit {

struct Distillation {
  int64_t steps = 0;  // Each has its own images, which it uses in every epoch.
  int64_t epochs = 0;
  int64_t images_per_class = 0;  // In each step.
  double first_rate = 0.02;
  bool fresh = true;  // Whether each outer step draws the classifier's initial weights anew.
  int networks = 5;   // If so, how many an evaluation takes the mean of.
};

// The parameters, with steps counted from 0. Image number i of a step is of class i % classes.
// Rates are numbered through all epochs, and each is the softplus of its parameter.
std::string distilled_images_name(int64_t step);
std::string distilled_rate_name(int64_t update);

// The inputs of a classifier.
struct ClassifierInputs {
  ValueId images = kNone, labels = kNone;
  int64_t classes = 0;
};
ClassifierInputs classifier_inputs(const Model& model);  // Throws InputError for any other model.

// It keeps the classifier's inputs, and those of its weights that it reads, frozen. Its evaluation
// trains a classifier in the same way, running averages included, and evaluates that. The synthetic
// images have the sizes `dims`. Throws InputError.
Model distillation_of(const Model& classifier, const Distillation& settings, const Bindings& dims);

}  // namespace pipefit
