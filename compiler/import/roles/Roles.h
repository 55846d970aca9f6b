// The one stage of the importer that knows the exporters. It restores the model that its author
// wrote as far as the file shows it, and gives each stored tensor a role. docs/models.md states the
// rule.
#pragma once

#include "compiler/import/roles/Places.h"

#include <set>

namespace gradc::importer {

/// For the inputs and outputs. It comes before `--const` takes any of them away.
void assignPurposes(Model &model, const ImportOptions &options);
void assignRoles(Model &model, const ImportOptions &options);

std::optional<ValueId> findInput(const Model &model, llvm::StringRef name);
std::optional<ValueId> findInput(const Model &model, Purpose purpose);

/// Of any stored tensor. Integers that the program holds are quantised weights.
Role roleOf(const ValueRecord &value, bool isHeld);
llvm::StringRef roleName(Role role);
/// Empty where it is unknown.
llvm::StringRef layoutName(Layout layout);

/// The one warning for all that the file leaves open, or nothing. `doubtful` are the tensors in
/// doubt that the options do not settle, and `lost` the lost parameters that would train.
std::string describeDoubts(const Model &model, const std::set<ValueId> &doubtful,
                           llvm::ArrayRef<std::string> lost);

/// Unless `--freeze` says that they are to stay as they are.
void refuseStaleBuffers(const Model &model, const ImportOptions &options);

// Its steps.

/// Makes initializers of the weights that a converter wrote as Constant nodes.
void promoteConstants(Model &model);
/// An exporter that merges equal tensors joins the fresh biases and scales of unrelated layers.
void splitByLayer(Model &model);
/// The name of a use's tensor within its layer, such as `fc.bias`. Empty unless it is a scale or a
/// bias.
std::string layerKey(const Model &model, const Use &use);
/// For the tensors of which the exporter says nothing.
void decideByPlaceAndName(Model &model);
/// Makes one parameter of a weight and its copies.
void restoreTies(Model &model, const ImportOptions &options);
/// Marks the nodes that are in training mode, and turns random masks into Dropout.
void restoreModes(Model &model);

/// Such as `the bias of node 'fc' (Gemm)`.
std::string describeUse(const Use &use);

} // namespace gradc::importer
