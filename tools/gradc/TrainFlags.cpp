#include "tools/gradc/TrainFlags.h"

namespace gradc::cli {

FlagGroup dataFlags() {
  return {"Data",
          {{"data", "[INPUT=]FILE",
            "Tensors named as the inputs, a CSV table, or the file of one input"},
           {"eval-data", "[INPUT=]FILE", "The same, to evaluate on after each epoch"},
           {"eval-split", "FRACTION", "Or hold out this part of --data"},
           {"batch-size", "N",
            "Default: the largest that DIR takes, or 32 for a model. It frees a size that the "
            "export fixed"},
           {"accumulate", "N", "Batches for each update (default: 1)"},
           {"epochs", "N", "Passes over the data, counting a resumed run's (default: 1)"},
           {"steps", "N", "Or updates, counting a resumed run's"},
           {"seed", "N", "For shuffling and dropout (default: 0)"},
           {"no-shuffle", "", "Take the samples in order"},
           {"allow-copied-labels", "", "Take labels that equal an input, as an autoencoder's do"}}};
}

FlagGroup updateFlags() {
  return {"Updates",
          {{"lr", "X", "The learning rate (default: chosen from the weights, and printed)"},
           {"lr-scale", "GLOB=FACTOR", "Multiply the rate of the parameters that match"},
           {"weight-decay", "X", "Default: 0.01 for adamw, otherwise 0"},
           {"schedule", "NAME", "constant (the default), linear or cosine"},
           {"warmup", "STEPS", "Raise the learning rate from 0 over this many steps"},
           {"clip-norm", "X", "Scale the gradients down to this norm"},
           {"skip-non-finite", "", "Skip an update that is not finite, and do not stop"}}};
}

FlagGroup adamFlags() {
  return {"AdamW",
          {{"beta1", "X", "Default: 0.9"},
           {"beta2", "X", "Default: 0.999"},
           {"epsilon", "X", "Default: 1e-8, or 1e-6 for adamw-ort"},
           {"no-bias-correction", "", "Leave the moments uncorrected"}}};
}

FlagGroup sgdFlags() {
  return {"SGD", {{"momentum", "X", "Default: 0"}, {"nesterov", "", "Use Nesterov's momentum"}}};
}

FlagGroup checkpointFlags() {
  return {"Checkpoints",
          {{"resume", "", "Go on from --checkpoint. Flags that are left out keep their values"},
           {"checkpoint-every", "STEPS", "Default: every minute"},
           {"trainable-only", "", "Leave the frozen parameters out"},
           {"no-optimizer-state", "", "Leave the moments out, which rules out --resume"}}};
}

FlagGroup fileFlags() {
  return {
      "Files",
      {{"checkpoint", "FILE", "Save here, also on Ctrl-C (default: NAME-trained.safetensors)"},
       {"init", "FILE", "Start from the weights in our checkpoint, or go on from ONNX Runtime's"},
       {"metrics", "FILE.jsonl", "Write a line for each step"},
       {"plot", "FILE.svg", "Plot the losses"}}};
}

FlagGroup keepFlag() {
  return {"Files", {{"o", "DIR", "Given a model, keep the compiled folder here"}}};
}

std::vector<std::pair<std::string, double>> lrScales(const Arguments &arguments) {
  std::vector<std::pair<std::string, double>> scales;
  for (const std::string &text : arguments.all("lr-scale")) {
    const size_t equals = text.rfind('=');
    if (equals == std::string::npos || equals == 0)
      throw UsageError("--lr-scale takes GLOB=FACTOR, such as 'head.*=10', not '", text, "'");
    const Arguments factor{.values = {{"lr-scale", {text.substr(equals + 1)}}}};
    scales.emplace_back(text.substr(0, equals), factor.real("lr-scale").value_or(1));
  }
  return scales;
}

} // namespace gradc::cli
