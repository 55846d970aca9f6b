// What each exporter does to a model, and what it leaves to tell. These give roles to the tensors
// that the exporter's evidence settles, and leave the others undecided.
#pragma once

#include "compiler/import/read/Model.h"

namespace gradc::importer {

/// `torch.onnx.export`, which lists the module's parameters and keeps each node's call.
void restoreTorchExport(Model &model);
/// Puts back a layer that it merged with an equal one.
void restoreTorchTwins(Model &model);
/// Marks what those calls show: `detach`, `padding_idx` and the mode of a BatchNorm.
void markTorchCalls(Model &model);

/// `torch.onnx.export(dynamo=False)`. Its names also outlive the tools that rewrite its files.
void restoreTorchScript(Model &model);
/// Keeps each element of a tensor that it folded once, whether or not that trains.
void unfoldUntracedFolds(Model &model);

/// tf2onnx
void restoreKeras(Model &model);

/// skl2onnx: makes layers of linear models, and leaves maps and class names to the export.
void restoreClassifiers(Model &model);
/// A pipeline's scalers and projections are fitted to the data, and only its estimator learns.
void keepFittedStepsFixed(Model &model);

} // namespace gradc::importer
