// The inputs that a language model has only for generating text: its cache and its position ids.
#pragma once

#include "compiler/import/translate/Dimensions.h"
#include "dialects/graph/Builder.h"

namespace gradc::importer {

/// A merged decoder chooses by an input whether to read its cache. With `--empty` it does not.
void fixCacheBranch(Model &model, const ImportOptions &options);

/// The mask that is 1 at the tokens, unless that is in doubt.
std::optional<ValueId> findSureMask(const Model &model);

/// Counts along the last axis of `shape`, from the first position that `mask` attends to. The mask
/// may be null.
graph::Tensor derivePositions(graph::Builder &b, graph::ShapeRef shape, graph::Tensor mask);

} // namespace gradc::importer
