// steps FOLDER CHECKPOINT: two training steps of a compiled folder, on inputs that are the same on
// every machine. It stands in for `gradc`, whose libraries a cross build lacks.
#include <gradc/gradc.hpp>

#include <cstdio>
#include <dlfcn.h>
#include <random>

int main(int, char **argv) try {
  const std::string stem = std::string(argv[1]) + "/model";
  void *library = dlopen((stem + ".so").c_str(), RTLD_NOW);
  if (library == nullptr)
    throw std::runtime_error(dlerror());
  const gradc_program *program =
      reinterpret_cast<const gradc_program *(*)()>(dlsym(library, "model_program"))();
  gradc::Trainer trainer(program, stem + ".safetensors", {.threads = 2});
  std::printf("features [%s]\n", gradc::chosenCpuFeatures(program).c_str());

  std::mt19937 random(1);
  std::list<std::vector<float>> reals;
  std::list<std::vector<int64_t>> indices;
  std::vector<gradc::TensorView> inputs;
  for (const gradc_tensor_info &input : gradc::describe(program, GRADC_INPUT)) {
    const std::span shape(input.max_shape, input.rank);
    size_t count = 1;
    for (const int64_t extent : shape)
      count *= extent;
    if (input.type == GRADC_INT64) {
      for (int64_t &index : indices.emplace_back(count))
        index = static_cast<int64_t>(random() % 3);
      inputs.emplace_back(indices.back(), shape);
    } else {
      for (float &value : reals.emplace_back(count))
        value = (static_cast<float>(random() % 2001) / 1000) - 1;
      inputs.emplace_back(reals.back(), shape);
    }
  }
  std::printf("loss %.9g\n", trainer.step(inputs).loss);
  trainer.trainStep(inputs);
  std::printf("loss %.9g\n", trainer.optimizerStep().loss);
  trainer.save(argv[2]);
  return 0;
} catch (const std::exception &error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
