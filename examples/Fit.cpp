// example-fit DATA.npz EPOCHS CHECKPOINT trains cnn.onnx. Run again, it goes on where it stopped.
#include "cnn.h"
#include <gradc/train.hpp>

#include <cstdio>

void report(const gradc_fit_progress &now) {
  std::printf("epoch %d  loss %.4f  accuracy %.1f%%\n", static_cast<int>(now.epoch), now.loss,
              100 * now.evaluation.accuracy);
}

int main(int argc, char **argv) try {
  if (argc != 4)
    throw std::runtime_error("usage: example-fit DATA.npz EPOCHS CHECKPOINT");
  gradc::Trainer trainer(cnn_program(), CNN_WEIGHTS);
  gradc::fit(
      trainer, argv[1],
      {.epochs = std::stoi(argv[2]), .evalSplit = 0.1, .checkpoint = argv[3], .resume = true},
      {.onEpoch = report});
  return 0;
} catch (const std::exception &error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
