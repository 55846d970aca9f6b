#include "passes/graph/LossSpec.h"

#include "dialects/graph/Roles.h"

#include <llvm/ADT/StringExtras.h>

#include <cmath>

using namespace mlir;

namespace gradc::graph {
namespace {

/// In the order of LossKind.
constexpr StringLiteral lossNames[] = {"cross-entropy",   "causal-lm", "mse",         "l1",
                                       "bce-with-logits", "ctc",       "contrastive", "output"};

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

  double positive() const {
    std::optional<double> number = parseNumber(value);
    if (!number || !std::isnormal(static_cast<float>(*number)) || *number < 0)
      refuse("the value must be a number above 0");
    return *number;
  }

  /// Whether it is the first of the two.
  bool chooses(StringRef first, StringRef second) const {
    if (value != first && value != second)
      refuse("the value must be " + first + " or " + second);
    return value == first;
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

/// Returns the losses that take the option, or none if all do.
SmallVector<LossKind> apply(StringRef key, const Setting &setting, LossOptions &options) {
  using enum LossKind;
  if (key == "reduction") {
    options.mean = setting.chooses("mean", "sum");
    return {};
  }
  if (key == "ignore-index") {
    options.ignoreIndex = setting.integer();
    return {CrossEntropy, CausalLm, Ctc};
  }
  if (key == "class-axis") {
    options.classAxis = setting.integer();
    return {CrossEntropy, Ctc};
  }
  if (key == "class-weights") {
    options.classWeights = setting.weights();
    return {CrossEntropy, CausalLm};
  }
  if (key == "label-smoothing" || key == "smoothing") {
    options.smoothing = setting.fraction();
    return {CrossEntropy, CausalLm};
  }
  if (key == "pos-weight" || key == "positive-weight") {
    options.positiveWeights = setting.weights();
    return {BinaryCrossEntropy};
  }
  if (key == "max-labels") {
    options.mostLabels = setting.integer();
    if (options.mostLabels < 1 || options.mostLabels > 1 << 20)
      setting.refuse("the value must be from 1 to 1048576");
    return {Ctc};
  }
  if (key == "zero-infinity") {
    options.zeroInfinity = setting.chooses("on", "off");
    return {Ctc};
  }
  if (key == "temperature")
    options.temperature = setting.positive();
  else if (key == "symmetric")
    options.isSymmetric = setting.chooses("on", "off");
  else if (key == "pooling")
    options.pooling = setting.chooses("mean", "cls") ? Pooling::Mean : Pooling::First;
  else
    setting.refuse("the options are reduction, ignore-index, class-axis, class-weights, "
                   "label-smoothing, pos-weight, max-labels, zero-infinity, temperature, symmetric "
                   "and pooling");
  return {Contrastive};
}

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
  const StringLiteral *known = llvm::find(lossNames, name);
  if (known == std::end(lossNames))
    throw Error("unknown loss '" + name.str() + "'; use " + llvm::join(ArrayRef(lossNames), ", ") +
                ":NAME or FILE.onnx");
  LossTerm term{.kind = static_cast<LossKind>(known - lossNames), .text = text};
  if (name == text)
    term.output = defaultOutput(term.kind, outputs);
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
    if (terms.empty())
      setting.refuse("there is no --loss");
    SmallVector<LossKind> owners = apply(key, setting, options);
    if (!owners.empty() && llvm::none_of(terms, [&](const LossTerm &term) {
          return llvm::is_contained(owners, term.kind);
        }))
      setting.refuse("only " + lossNames[static_cast<int>(owners.front())] + " takes this option");
  }
  return options;
}

} // namespace gradc::graph
