// Separate trainers on separate threads, with the runtime built under ThreadSanitizer. The
// generated code is not instrumented: it touches only what the runtime hands it.
#include "cnn.h"

#include <gradc/gradc.hpp>

#include <cstdio>
#include <filesystem>
#include <thread>
#include <unistd.h>

namespace {

constexpr int64_t batch = 16;

/// Goes through every group of calls, and returns the last checkpoint.
std::vector<std::byte> train(int threads, const std::string &path) {
  std::vector<float> images(batch * 28 * 28);
  for (size_t i = 0; i < images.size(); ++i)
    images[i] = static_cast<float>(i * i % 251);
  std::vector<int64_t> labels(batch, 3);
  const std::vector<gradc::TensorView> inputs{{images, {batch, 1, 28, 28}}, {labels, {batch}}};

  gradc::Trainer trainer(cnn_program(), CNN_WEIGHTS, {.threads = threads});
  for (int64_t round = 0; round < 3; ++round) {
    trainer.step(inputs);
    trainer.trainStep(inputs);
    gradc::RunState state = trainer.forward(inputs);
    trainer.backward(state);
    trainer.optimizerStep();
    trainer.zeroGrad();
    trainer.setProperty("loss", trainer.evalStep(inputs).loss);
    trainer.setFlat(GRADC_FLAT_ALL, trainer.flat(GRADC_FLAT_ALL));
    trainer.save(path);
    trainer.load(path);
    trainer.exportOnnx(CNN_TEMPLATE, path);
    // Each thread has a message of its own.
    if (gradc_load(trainer.handle(), path.c_str(), 0) == GRADC_OK ||
        std::string_view(gradc_last_error()).find(path) == std::string_view::npos)
      return {};
  }
  std::filesystem::remove(path);
  return trainer.saveToMemory();
}

} // namespace

int main() {
  const std::string stem =
      std::filesystem::temp_directory_path() / ("gradc-race-" + std::to_string(getpid()) + "-");
  std::array<std::vector<std::byte>, 4> results;
  {
    std::vector<std::jthread> threads;
    for (size_t i = 0; i < results.size(); ++i)
      threads.emplace_back(
          [&, i] { results[i] = train(static_cast<int>(1 + (i % 3)), stem + std::to_string(i)); });
  }
  const auto alone = train(1, stem);
  for (const auto &result : results) {
    if (result.empty() || result != alone) {
      std::puts("a trainer among others gave another result than it does alone");
      return 1;
    }
  }
  return 0;
}
