#include "passes/graph/LossSpec.h"

#include "dialects/graph/Roles.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringSwitch.h>

#include <cmath>

using namespace mlir;

namespace gradc::graph {
namespace {

bool isFloat(DeclareOp output) { return isa<FloatType>(elementOf(output.getType())); }

std::optional<double> parseNumber(StringRef text) {
  double number = 0;
  if (text.trim().getAsDouble(number) || !std::isfinite(number))
    return std::nullopt;
  return number;
}

DeclareOp findOutput(StringRef name, ArrayRef<DeclareOp> outputs) {
  const auto *found = llvm::find_if(outputs, [&](DeclareOp op) { return op.getName() == name; });
  return found == outputs.end() ? DeclareOp() : *found;
}

/// Reads `OUTPUT[:WEIGHT]`, where the name may itself hold a colon.
void parseTarget(StringRef text, ArrayRef<DeclareOp> outputs, LossTerm &term) {
  term.output = findOutput(text, outputs);
  if (term.output)
    return;
  auto [name, weight] = text.rsplit(':');
  term.output = findOutput(name, outputs);
  if (!term.output) {
    auto names = llvm::map_range(outputs, [](DeclareOp op) { return op.getName(); });
    throw Error(llvm::formatv("--loss names the output '{0}', but the model's outputs are: {1}",
                              text, llvm::join(names, ", ")));
  }
  std::optional<double> number = parseNumber(weight);
  if (!number)
    throw Error("the weight of a loss must be a number, not '" + weight.str() + "'");
  term.weight = *number;
}

DeclareOp defaultOutput(LossKind kind, ArrayRef<DeclareOp> outputs) {
  // A language model's other outputs are its cache.
  for (DeclareOp output : outputs)
    if (kind == LossKind::CausalLm && purposeOf(output) == Purpose::Logits)
      return output;
  const auto *first = llvm::find_if(outputs, isFloat);
  if (first == outputs.end())
    throw Error("a loss needs a floating-point output, and the model has none");
  DeclareOp output = *first;
  if (llvm::count_if(outputs, isFloat) > 1)
    emitWarning(output.getLoc()) << "the loss is put on the output '" << output.getName()
                                 << "'; choose another with --loss KIND@OUTPUT";
  return output;
}

/// One `KEY=VALUE`.
class Setting {
public:
  explicit Setting(StringRef text) : text(text), value(text.split('=').second) {}

  [[noreturn]] void refuse(const Twine &reason) const {
    throw Error(("--loss-option " + text + ": " + reason).str());
  }

  int64_t integer() const {
    int64_t number = 0;
    if (value.getAsInteger(10, number))
      refuse("the value must be a whole number");
    return number;
  }

  double fraction() const {
    std::optional<double> number = parseNumber(value);
    if (!number || *number < 0 || *number > 1)
      refuse("the value must be from 0 to 1");
    return *number;
  }

  std::vector<double> weights() const {
    std::vector<double> numbers;
    for (StringRef part : llvm::split(value, ',')) {
      std::optional<double> number = parseNumber(part);
      if (!number || *number < 0)
        refuse("the value must be numbers that are not negative, joined by commas");
      numbers.push_back(*number);
    }
    return numbers;
  }

  const StringRef text, value;
};

} // namespace

StringRef lossFileIn(StringRef text) {
  constexpr StringLiteral extension = ".onnx";
  if (text.starts_with("output:"))
    return "";
  if (text.ends_with_insensitive(extension))
    return text;
  size_t at = text.find_insensitive(".onnx@");
  return at == StringRef::npos ? "" : text.take_front(at + extension.size());
}

LossTerm parseLossTerm(StringRef text, ArrayRef<DeclareOp> outputs) {
  if (StringRef file = lossFileIn(text); !file.empty()) {
    LossTerm term{.kind = LossKind::File, .text = text, .file = file};
    if (file != text)
      parseTarget(text.drop_front(file.size() + 1), outputs, term);
    return term;
  }
  auto [name, target] = text.split(text.starts_with("output:") ? ':' : '@');
  auto kind = llvm::StringSwitch<std::optional<LossKind>>(name)
                  .Case("cross-entropy", LossKind::CrossEntropy)
                  .Case("causal-lm", LossKind::CausalLm)
                  .Case("mse", LossKind::MeanSquare)
                  .Case("l1", LossKind::L1)
                  .Case("bce-with-logits", LossKind::BinaryCrossEntropy)
                  .Case("output", LossKind::Output)
                  .Default(std::nullopt);
  if (!kind)
    throw Error(
        "unknown loss '" + name.str() +
        "'; use cross-entropy, mse, l1, bce-with-logits, causal-lm, output:NAME or FILE.onnx");
  LossTerm term{.kind = *kind, .text = text};
  if (name == text)
    term.output = defaultOutput(*kind, outputs);
  else
    parseTarget(target, outputs, term);
  if (!isFloat(term.output))
    throw Error(llvm::formatv("a loss needs a floating-point output, but '{0}' is {1}",
                              term.output.getName(),
                              elementName(elementOf(term.output.getType()))));
  return term;
}

LossOptions parseLossOptions(ArrayRef<std::string> texts, ArrayRef<LossTerm> terms) {
  LossOptions options;
  for (StringRef text : texts) {
    Setting setting(text);
    std::string key = text.split('=').first.str();
    llvm::replace(key, '_', '-');
    LossKind owner = LossKind::CrossEntropy;
    if (terms.empty())
      setting.refuse("there is no --loss");
    if (key == "reduction") {
      if (setting.value != "mean" && setting.value != "sum")
        setting.refuse("the value must be mean or sum");
      options.mean = setting.value == "mean";
      continue;
    }
    if (key == "ignore-index") {
      options.ignoreIndex = setting.integer();
    } else if (key == "class-axis") {
      options.classAxis = setting.integer();
    } else if (key == "class-weights") {
      options.classWeights = setting.weights();
    } else if (key == "label-smoothing" || key == "smoothing") {
      options.smoothing = setting.fraction();
    } else if (key == "pos-weight" || key == "positive-weight") {
      options.positiveWeights = setting.weights();
      owner = LossKind::BinaryCrossEntropy;
    } else {
      setting.refuse("the options are reduction, ignore-index, class-axis, class-weights, "
                     "label-smoothing and pos-weight");
    }
    auto takesIt = [&](const LossTerm &term) {
      return term.kind == owner ||
             (takesClasses(term.kind) && takesClasses(owner) && key != "class-axis");
    };
    if (llvm::none_of(terms, takesIt))
      setting.refuse(owner == LossKind::CrossEntropy ? "only cross-entropy takes this option"
                                                     : "only bce-with-logits takes this option");
  }
  return options;
}

} // namespace gradc::graph
