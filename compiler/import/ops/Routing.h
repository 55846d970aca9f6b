// Which experts of ONNX Runtime's MoE and QMoE each token goes to, and how their results are mixed.
#pragma once

#include "compiler/import/translate/Node.h"

namespace gradc::importer {

/// Both are [tokens, experts].
struct Routing {
  Tensor isChosen;
  /// Only those of the chosen experts have a meaning.
  Tensor shares;
};

/// By the router's logits and the node's attributes. `shares`, unless null, replace the softmax.
Routing route(Node &n, Tensor logits, Tensor shares);

} // namespace gradc::importer
