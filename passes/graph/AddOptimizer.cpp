#include "dialects/graph/Scalars.h"
#include "dialects/graph/TargetFacts.h"
#include "passes/graph/Formulas.h"
#include "passes/graph/Passes.h"

#include <llvm/ADT/StringMap.h>

using namespace mlir;

namespace gradc::graph {
#define GEN_PASS_DEF_ADDOPTIMIZER
#include "passes/graph/Passes.h.inc"

namespace {

enum class Rule : uint8_t { AdamW, AdamWOrt, Sgd, StatelessSgd };

/// Builds the update of one parameter. Simplification leaves one copy of the scalar arithmetic,
/// which is done in f64 and rounded once.
class Update {
public:
  Update(Builder &b, DeclareOp parameter)
      : b(b), parameter(parameter), element(workingType(elementOf(parameter.getType()))) {}

  void apply(Rule rule, Tensor gradient) {
    Tensor w = widened(b.read(Slot::Parameter, parameter.getName(), parameter.getType()));
    Tensor g = widened(gradient);
    w = rule == Rule::AdamW || rule == Rule::AdamWOrt ? adamW(rule, w, g) : sgd(rule, w, g);
    b.write(Slot::Parameter, parameter.getName(), w.convert(elementOf(parameter.getType())));
  }

private:
  Tensor setting(StringRef name) { return b.setting(name, b.getF64Type()); }
  Tensor rate(StringRef field) {
    return b.setting(rateName(field, element, parameter.getName()), element);
  }
  Tensor rounded(Tensor scalar) const { return scalar.convert(element); }

  /// Scales a stored moment, adds to it and stores it again.
  Tensor advance(Slot slot, Tensor decay, Tensor addend) {
    Tensor moment =
        b.read(slot, parameter.getName(), addend.value().getType()) * rounded(decay) + addend;
    // One that only decays would stay a denormal for ever.
    if (targetOf(parameter).slowDenormals)
      moment = select(abs(moment) < (element.isF64() ? 0x1p-1000 : 0x1p-120), 0, moment);
    b.write(slot, parameter.getName(), moment);
    return moment;
  }

  Tensor adamW(Rule rule, Tensor w, Tensor g) {
    Tensor beta1 = setting("beta1");
    Tensor beta2 = setting("beta2");
    Tensor root = sqrt(setting("correction2"));
    // PyTorch divides by sqrt(v / c2) + eps, which is (sqrt(v) + eps * root) / root.
    Tensor epsilon = rule == Rule::AdamW ? setting("epsilon") * root : setting("epsilon");
    Tensor stepSize = rate("step");
    Tensor kept = parameter.getNoDecay() ? b.scalar(1, element) : rate("kept");
    Tensor m = advance(Slot::FirstMoment, beta1, g * rounded(1 - beta1));
    Tensor v = advance(Slot::SecondMoment, beta2, g * g * rounded(1 - beta2));
    Tensor step = m * stepSize / (sqrt(v) + rounded(epsilon));
    return rule == Rule::AdamW ? w * kept - step : (w - step) * kept;
  }

  Tensor sgd(Rule rule, Tensor w, Tensor g) {
    if (!parameter.getNoDecay())
      g = g + w * rounded(setting("weight_decay"));
    if (rule == Rule::Sgd) {
      Tensor momentum = setting("momentum");
      Tensor buffer = advance(Slot::FirstMoment, momentum, g);
      g = select(b.setting("nesterov", b.getI1Type()), g + buffer * rounded(momentum), buffer);
    }
    return w - g * rate("step");
  }

  Builder &b;
  DeclareOp parameter;
  Type element;
};

Tensor storedGradient(Builder &b, DeclareOp parameter) {
  return b.read(Slot::Gradient, parameter.getName(), parameter.getType());
}

struct AddOptimizer : impl::AddOptimizerBase<AddOptimizer> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(reportErrors(getOperation(), [&] { addEntries(); })))
      signalPassFailure();
  }

  void addEntries() {
    if (!findEntry(getOperation(), "partial")) {
      if (optimizer != "none")
        throw Error("an optimizer needs gradients; drop --optimizer or --forward-only");
      return;
    }
    trainable = llvm::filter_to_vector(declarationsOf(getOperation(), Slot::Parameter),
                                       [](DeclareOp op) { return op.getDifferentiable(); });
    addGradientNorm();
    if (optimizer == "adamw") {
      addUpdates(Rule::AdamW, "");
    } else if (optimizer == "adamw-ort") {
      addUpdates(Rule::AdamWOrt, "");
    } else if (optimizer == "sgd") {
      addUpdates(Rule::Sgd, "");
      addUpdates(Rule::StatelessSgd, "_stateless");
    } else if (optimizer != "none") {
      throw Error("unknown optimizer '" + optimizer.getValue() +
                  "'; use adamw, adamw-ort, sgd or none");
    }
  }

  Builder addEntry(const std::string &name) {
    Builder b(getOperation().getLoc(), &getContext());
    b.setInsertionPointToEnd(getOperation().getBody());
    b.createBlock(&EntryOp::create(b, name).getRegion());
    return b;
  }

  void addGradientNorm() {
    Builder b = addEntry("gradient_norm");
    Tensor squares = b.scalar(0, b.getF64Type());
    for (DeclareOp parameter : trainable) {
      b.setLoc(parameter.getLoc());
      Tensor g = storedGradient(b, parameter).convert(b.getF64Type());
      squares = squares + (g * g).sum();
    }
    b.write(Slot::Result, "gradient_norm", sqrt(squares));
  }

  void addUpdates(Rule rule, const std::string &suffix) {
    Builder b = addEntry("optimize" + suffix);
    llvm::StringMap<DeclareOp> parameters;
    for (DeclareOp parameter : trainable) {
      parameters[parameter.getName()] = parameter;
      b.setLoc(parameter.getLoc());
      Tensor g = widened(storedGradient(b, parameter));
      Tensor scale = b.setting("gradient_scale", b.getF64Type()).convert(g.element());
      Update(b, parameter).apply(rule, g * scale);
    }
    EntryOp train = findEntry(getOperation(), "train");
    if (!train)
      return;
    for (WriteOp write : writesOf(copyEntry(train, "step" + suffix), Slot::Gradient)) {
      DeclareOp parameter = parameters.lookup(write.getName());
      if (!parameter)
        throw Error("'" + write.getName().str() + "' has a gradient but is not trainable");
      b.setLoc(write.getLoc());
      b.setInsertionPoint(write);
      Update(b, parameter).apply(rule, b(write.getValue()));
      write.erase();
    }
  }

  SmallVector<DeclareOp> trainable;
};

} // namespace
} // namespace gradc::graph
