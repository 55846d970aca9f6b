#include "compiler/import/ops/TripCount.h"

#include "compiler/import/translate/Translator.h"

using namespace mlir;

namespace gradc::importer {
namespace {

/// Up to here float32, which exporters compare counters in, holds every integer.
constexpr int64_t maxExactCount = int64_t{1} << 24;
constexpr int64_t never = INT64_MAX;
/// No condition of a counter has more nodes, counting each once for every use.
constexpr int maxSteps = 512;

/// A scalar that is `start + step * i` in iteration i.
struct Counter {
  Dim start;
  int64_t step = 0;
};

/// Reads the nodes of a body that lead to its condition.
class ConditionReader {
public:
  ConditionReader(Node &n, const Graph &body) : n(n), body(body) {
    varying.insert(body.inputs.begin(), body.inputs.end());
    for (const NodeRecord &node : body.nodes) {
      bool varies = llvm::any_of(node.inputs, [&](ValueId id) { return varying.contains(id); }) ||
                    llvm::any_of(node.attributes, [](const auto &one) { return one.graph; });
      for (ValueId output : node.outputs) {
        if (output == noValue)
          continue;
        producers[output] = &node;
        if (varies)
          varying.insert(output);
      }
    }
  }

  /// The number of the iteration, counted from 1, in which `condition` is first false.
  std::optional<Dim> firstFailure(ValueId condition, bool negated = false) {
    condition = beforeCopies(condition);
    if (condition == body.inputs[1] && !negated)
      return never;
    if (std::optional<Dim> fixed = invariant(condition)) {
      if (!fixed->isStatic())
        return std::nullopt;
      return (*fixed != 0) != negated ? never : 1;
    }
    const NodeRecord *node = producerOf(condition);
    if (!node)
      return std::nullopt;
    if (node->op == "Not")
      return firstFailure(node->input(0), !negated);
    if (node->op == "Cast" && isCastTo(*node, DataType::Bool))
      return firstFailure(node->input(0), negated);
    if (node->op != (negated ? "Or" : "And"))
      return ofComparison(*node, negated);
    std::optional<Dim> a = firstFailure(node->input(0), negated);
    std::optional<Dim> b = firstFailure(node->input(1), negated);
    return a && b ? std::optional(min(*a, *b)) : std::nullopt;
  }

private:
  std::optional<Dim> ofComparison(const NodeRecord &node, bool negated) {
    bool isLess = node.op.starts_with("Less");
    if (!isLess && !node.op.starts_with("Greater"))
      return std::nullopt;
    std::optional<Counter> low = counter(node.input(isLess != negated ? 0 : 1));
    std::optional<Counter> high = counter(node.input(isLess != negated ? 1 : 0));
    if (!low || !high)
      return std::nullopt;
    // The condition holds while this gap is above 0.
    Dim gap = high->start - low->start + (node.op.ends_with("OrEqual") != negated ? 1 : 0);
    if (int64_t closing = low->step - high->step; closing > 0)
      return ceilDiv(max(gap, 0), closing) + 1;
    return gap.lower() > 0 ? std::optional<Dim>(never) : std::nullopt;
  }

  std::optional<Counter> counter(ValueId value) {
    value = beforeCopies(value);
    if (std::optional<Dim> fixed = invariant(value))
      return exact({*fixed});
    if (value == body.inputs[0])
      return Counter{0, 1};
    if (const auto input = llvm::find(body.inputs, value); input != body.inputs.end())
      return carried(input - body.inputs.begin());
    const NodeRecord *node = producerOf(value);
    using enum DataType;
    if (node && node->op == "Cast" && isCastTo(*node, {Int32, Int64, Float32, Float64}))
      return counter(node->input(0));
    if (!node || (node->op != "Add" && node->op != "Sub"))
      return std::nullopt;
    std::optional<Counter> a = counter(node->input(0));
    std::optional<Counter> b = counter(node->input(1));
    int64_t sign = node->op == "Add" ? 1 : -1;
    return a && b ? exact({a->start + sign * b->start, a->step + (sign * b->step)}) : std::nullopt;
  }

  /// A carried value counts if each iteration hands it on, or adds the same number to it.
  std::optional<Counter> carried(size_t input) {
    if (input < 2)
      return std::nullopt;
    std::optional<Dim> start = scalar(n.input(input));
    ValueId own = body.inputs[input];
    ValueId next = beforeCopies(body.outputs[input - 1]);
    if (!start || graph::byteWidth(n.input(input).element()) < 4)
      return std::nullopt;
    if (next == own)
      return exact({*start});
    const NodeRecord *node = producerOf(next);
    if (!node || (node->op != "Add" && node->op != "Sub"))
      return std::nullopt;
    size_t side = node->op == "Add" && beforeCopies(node->input(1)) == own ? 1 : 0;
    std::optional<Dim> step = invariant(node->input(1 - side));
    if (beforeCopies(node->input(side)) != own || !step || !step->isStatic() || !exact({*step}))
      return std::nullopt;
    return exact({*start, node->op == "Add" ? step->constant() : -step->constant()});
  }

  static std::optional<Counter> exact(const Counter &counter) {
    bool fits = counter.start.lower() > -maxExactCount && counter.start.upper() < maxExactCount &&
                std::abs(counter.step) < maxExactCount;
    return fits ? std::optional(counter) : std::nullopt;
  }

  std::optional<Dim> scalar(Tensor tensor) const {
    std::optional<Shape> elements = n.facts.dims(tensor);
    return elements && elements->size() == 1 ? std::optional(elements->front()) : std::nullopt;
  }

  /// The value of a scalar that is the same in all iterations.
  std::optional<Dim> invariant(ValueId value) {
    return value != noValue && !varying.contains(value) && translateOutside(value)
               ? scalar(n.translator.valueOf(value))
               : std::nullopt;
  }

  /// The body may compute a bound itself. It does so again when it is translated.
  bool translateOutside(ValueId value) {
    auto producer = producers.find(value);
    if (producer == producers.end() || translated.contains(producer->second))
      return true;
    const NodeRecord &node = *producer->second;
    if (++steps > maxSteps ||
        !llvm::all_of(node.inputs, [&](ValueId input) { return translateOutside(input); }))
      return false;
    n.translator.translateNode(node);
    translated.insert(&node);
    return true;
  }

  const NodeRecord *producerOf(ValueId value) {
    auto found = producers.find(value);
    bool isStandard = found != producers.end() && found->second->domain.empty();
    return isStandard && ++steps <= maxSteps ? found->second : nullptr;
  }

  ValueId beforeCopies(ValueId value) {
    for (const NodeRecord *node = producerOf(value);
         node && llvm::is_contained({"Identity", "Reshape", "Squeeze", "Unsqueeze"}, node->op);
         node = producerOf(value))
      value = node->input(0);
    return value;
  }

  static bool isCastTo(const NodeRecord &node, ArrayRef<DataType> types) {
    const AttributeRecord *to = node.attribute("to");
    return to && to->integers.size() == 1 && llvm::any_of(types, [&](DataType type) {
             return static_cast<int64_t>(type) == to->integers.front();
           });
  }

  Node &n;
  const Graph &body;
  std::map<ValueId, const NodeRecord *> producers;
  std::set<ValueId> varying;
  std::set<const NodeRecord *> translated;
  int steps = 0;
};

} // namespace

std::optional<Dim> findTripCount(Node &n, const Graph &body) {
  auto known = [&](size_t input) {
    std::optional<Shape> elements = n.facts.dims(n.scalarInput(input));
    return elements ? std::optional(elements->front()) : std::nullopt;
  };
  std::optional<Dim> limit = n.hasInput(0) ? known(0) : never;
  if (!limit || !n.hasInput(1))
    return limit && n.hasInput(0) ? std::optional(max(*limit, 0)) : std::nullopt;
  std::optional<Dim> starts = known(1);
  std::optional<Dim> last =
      starts ? ConditionReader(n, body).firstFailure(body.outputs[0]) : std::nullopt;
  if (!starts || !last || (!n.hasInput(0) && *last == never))
    return std::nullopt;
  if (*last == never || *limit == never)
    return *starts * max(*last == never ? *limit : *last, 0);
  return *starts * max(min(*limit, *last), 0);
}

} // namespace gradc::importer
