#include "train/evaluate/Execute.h"

#include <algorithm>

namespace gradc::train {

Outputs::Outputs(Trainer &trainer, Inputs inputs) {
  for (const gradc_tensor_info &output : describe(trainer.program(), GRADC_OUTPUT))
    buffers.emplace_back(output.type, trainer.outputShape(inputs, buffers.size()));
  for (const data::Buffer &buffer : buffers)
    views.push_back(buffer.view());
}

void Outputs::trim(Trainer &trainer) {
  for (size_t i = 0; i < buffers.size(); ++i) {
    buffers[i].resize(trainer.lastOutputShape(i));
    views[i] = buffers[i].view();
  }
}

void addOutputs(Results &results, const gradc_program *program, Outputs outputs) {
  const auto infos = describe(program, GRADC_OUTPUT);
  for (size_t i = 0; i < infos.size(); ++i)
    results[infos[i].name] = std::move(outputs.buffers[i]);
}

void addLoss(Results &results, const gradc_program *program, double loss) {
  const auto outputs = describe(program, GRADC_OUTPUT);
  const bool wide =
      std::ranges::find(outputs, GRADC_FLOAT64, &gradc_tensor_info::type) != outputs.end();
  data::Buffer scalar(wide ? GRADC_FLOAT64 : GRADC_FLOAT32, {});
  rt::storeFloat(scalar.type, scalar.bytes.data(), loss);
  results.emplace("loss", std::move(scalar));
}

Results runGradients(Trainer &trainer, Inputs inputs, Inputs outputGradients, bool hasLoss) {
  Results results;
  const gradc_progress start = trainer.progress();
  Outputs outputs(trainer, inputs);
  RunState state = trainer.forward(inputs, outputs.views);
  outputs.trim(trainer);
  addOutputs(results, trainer.program(), std::move(outputs));

  const auto inputInfos = describe(trainer.program(), GRADC_INPUT);
  std::vector<DLTensor> inputGradients(inputInfos.size());
  for (size_t i = 0; i < inputInfos.size(); ++i) {
    if (inputInfos[i].has_gradient != 0) {
      data::Buffer &gradient = results[gradientName(inputInfos[i].name)];
      gradient = {inputInfos[i].type, rt::Shape(inputs[i].shape, inputs[i].ndim)};
      inputGradients[i] = gradient.view();
    }
  }

  trainer.zeroGrad();
  if (hasLoss && outputGradients.empty()) {
    // The code that training runs, with the dropout masks of the forward run above.
    state = {};
    trainer.setProgress(start);
    addLoss(results, trainer.program(), trainer.trainStep(inputs).loss);
    for (size_t i = 0; i < inputInfos.size(); ++i)
      if (inputInfos[i].has_gradient != 0)
        trainer.getGradient(inputInfos[i].name, inputGradients[i]);
  } else {
    trainer.backward(state, outputGradients, 1, inputGradients);
    if (hasLoss)
      addLoss(results, trainer.program(), state.result.loss);
  }

  for (const gradc_tensor_info &parameter : describe(trainer.program(), GRADC_PARAMETER)) {
    if (parameter.has_gradient != 0) {
      data::Buffer &gradient = results[gradientName(parameter.name)];
      gradient = {parameter.type, rt::Shape(parameter.max_shape, parameter.rank)};
      trainer.getGradient(parameter.name, gradient.view());
    }
  }
  return results;
}

} // namespace gradc::train
