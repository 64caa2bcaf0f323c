// Builds a network, plans it for two K80s, and trains it on two CPU devices to tell three spirals
// apart. Arguments are further flags: spirals --devices 4xcpu, also under mpirun.

#include <pipefit/pipefit.h>

#include <cmath>
#include <iostream>
#include <numbers>
#include <random>

namespace {

constexpr int kSpirals = 3, kWidth = 64, kBlocks = 4, kBatch = 128, kSteps = 300;

void build(pipefit::Layers& layers) {
  pipefit::Tensor x = layers.linear("stem", layers.input("points", {2}), kWidth);
  for (int block = 0; block < kBlocks; ++block) {
    const std::string name = "block" + std::to_string(block);
    const pipefit::Tensor hidden = gelu(layers.linear(name + ".up", x, 2 * std::int64_t{kWidth}));
    x = x + layers.linear(name + ".down", hidden, kWidth);
  }
  layers.cross_entropy(layers.linear("head", x, kSpirals), layers.ids("labels", {}, kSpirals));
}

struct Examples {
  std::vector<float> points;
  std::vector<std::int64_t> labels;

  Examples(int count, unsigned seed) {
    std::mt19937 random(seed);
    for (int i = 0; i < count; ++i) {
      const int spiral = i % kSpirals;
      const float radius = std::uniform_real_distribution<float>(0.2F, 2)(random);
      const float angle = 3 * radius + 2 * std::numbers::pi_v<float> * spiral / kSpirals;
      points.insert(points.end(), {radius * std::cos(angle), radius * std::sin(angle)});
      labels.push_back(spiral);
    }
  }

  pipefit::Batch batch() const {
    const std::int64_t count = std::ssize(labels);
    return {{"points", {points, {count, 2}}}, {"labels", {labels, {count}}}};
  }
};

}  // namespace

int main(int argc, char** argv) try {
  const pipefit::Graph graph("spirals", build);
  const std::string batch = std::to_string(kBatch);
  const pipefit::Plan for_gpus = pipefit::plan(graph, {"--batch", batch, "--devices", "2xK80"});

  pipefit::Flags flags = {"--batch", batch, "--devices", "2xcpu", "--lr", "0.005"};
  flags.insert(flags.end(), argv + 1, argv + argc);
  pipefit::Trainer trainer(graph, flags);
  const bool prints = trainer.rank() == 0;
  if (prints) std::cout << for_gpus.text << '\n';

  while (trainer.steps_taken() < kSteps) {
    const double loss = trainer.step(Examples(kBatch, trainer.steps_taken()).batch());
    if (prints && trainer.steps_taken() % 50 == 0)
      std::cout << "step " << trainer.steps_taken() << ": loss " << loss << '\n';
  }
  const pipefit::Evaluation result = trainer.evaluate(Examples(1000, kSteps).batch());
  if (prints) std::cout << "accuracy " << result.accuracy.value() << '\n';
  trainer.close();
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
