// Runs every program that it is linked with, on the files in that one's folder. One with a loss
// takes two steps and saves. Any other writes its outputs.
#include <gradc/gradc.hpp>

#include <cstdio>
#include <fstream>

struct Job {
  const gradc_program *(*program)();
  const char *stem;
};
/// Ends with null.
extern "C" const Job jobs[];

namespace {

std::vector<gradc::TensorView> viewsOf(const gradc_program *program, gradc_kind kind,
                                       std::vector<std::vector<char>> &buffers) {
  std::vector<gradc::TensorView> views;
  for (const gradc_tensor_info &info : gradc::describe(program, kind)) {
    const std::span shape(info.max_shape, info.rank);
    int64_t bytes = info.type % 256 / 8;
    for (const int64_t extent : shape)
      bytes *= extent;
    views.emplace_back(buffers.emplace_back(bytes + 1).data(), info.type, shape);
  }
  return views;
}

void run(const gradc_program *program, const std::string &stem) {
  gradc::Trainer trainer(program, stem + ".safetensors", {.threads = 2});
  std::vector<std::vector<char>> given, results;
  const std::vector inputs = viewsOf(program, GRADC_INPUT, given);
  for (size_t i = 0; i < given.size(); ++i)
    std::ifstream(stem + ".in" + std::to_string(i), std::ios::binary)
        .read(given[i].data(), std::ssize(given[i]) - 1);

  if (gradc_partition_count(program) != 0) {
    // Or AdamW would make whole steps of rounding errors, where a gradient is zero.
    gradc_settings settings = trainer.settings();
    settings.epsilon = 1e-4;
    trainer.setSettings(settings);
    std::ofstream losses(stem + ".losses");
    losses.precision(9);
    losses << trainer.step(inputs).loss << " ";
    trainer.trainStep(inputs);
    losses << trainer.optimizerStep().loss;
    trainer.save(stem + ".trained");
    return;
  }
  trainer.infer(inputs, viewsOf(program, GRADC_OUTPUT, results));
  for (size_t i = 0; i < results.size(); ++i) {
    std::ofstream(stem + ".out" + std::to_string(i), std::ios::binary)
        .write(results[i].data(), std::ssize(results[i]) - 1);
    std::ofstream shape(stem + ".shape" + std::to_string(i));
    for (const int64_t extent : trainer.lastOutputShape(i))
      shape << extent << " ";
  }
}

} // namespace

int main() {
  int status = 0;
  for (const Job *job = jobs; job->program != nullptr; ++job) {
    try {
      run(job->program(), job->stem);
    } catch (const std::exception &error) {
      std::fprintf(stderr, "%s: %s\n", job->stem, error.what());
      status = 1;
    }
  }
  return status;
}
