// Weights under their author's names and in their author's layouts.
#pragma once

#include "train/Model.h"
#include "train/files/Destinations.h"

namespace gradc::train {

struct WeightsRequest {
  /// A file, or for an adapter a folder.
  std::string destination;
  /// The compiled folder's NAME.safetensors, which shows what has changed.
  std::string initial;
  /// The author's own file of weights, for what the export has rearranged or left out. May be
  /// empty.
  std::string base;
  /// To take off the start of each name, for a model that was exported inside a wrapper.
  std::string prefix;
};

/// One safetensors file, with any adapters merged. It fails, naming them, if tensors have changed
/// that the author's cannot be made from.
void writeStateDict(const Trainer &trainer, const Model &model, const WeightsRequest &request,
                    Destinations destinations, const Notes &note);

/// The adapters and whatever else has changed, as PEFT saves them.
void writePeftAdapter(const Trainer &trainer, const Model &model, const WeightsRequest &request,
                      Destinations destinations, const Notes &note);

} // namespace gradc::train
