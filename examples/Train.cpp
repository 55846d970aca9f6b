// Trains cnn.onnx to tell at which of ten heights a bar crosses a noisy image, then uses it.
// `example-cpp CHECKPOINT` saves there after each step. Run again, it goes on where it stopped.
#include "Samples.h"
#include "cnn.h"

#include <filesystem>

int main(int argc, char **argv) try {
  const std::string checkpoint = argc > 1 ? argv[1] : "";
  gradc::Trainer trainer(cnn_program(), CNN_WEIGHTS);
  gradc_settings settings = trainer.settings();
  settings.learning_rate = 3e-3;
  trainer.setSettings(settings);
  if (std::filesystem::exists(checkpoint))
    trainer.load(checkpoint);

  Samples samples;
  const gradc::TensorView images(samples.images, {batch, 1, side, side});
  const gradc::TensorView labels(samples.labels, {batch});
  for (int step = 1; step <= 100; ++step) {
    samples.draw();
    if (step <= trainer.progress().step)
      continue;
    const gradc_result result = trainer.step({images, labels});
    if (!checkpoint.empty())
      trainer.save(checkpoint);
    if (step == 1 || step % 20 == 0)
      std::printf("step %3d  loss %.4f\n", step, result.loss);
  }
  classifyNewImages(trainer, samples);
  return 0;
} catch (const std::exception &error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
