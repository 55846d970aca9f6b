#include "compiler/check/Comparison.h"

#include "dialects/graph/Scalars.h"

#include <cmath>
#include <deque>
#include <random>

using namespace mlir;
using namespace gradc::graph;
using namespace gradc::interpreter;

namespace gradc::checking {
namespace {

/// The size of a typical element, which steps are measured in.
double scaleOf(const Array &array) {
  double sum = 0;
  for (Cell cell : array.cells)
    sum += std::isfinite(cell.real) ? std::abs(cell.real) : 0;
  return sum > 0 ? sum / static_cast<double>(array.size()) : 1;
}

int64_t countUndefined(const Slots &slots) {
  int64_t count = 0;
  for (const auto &[name, array] : slots)
    for (int64_t i = 0; i < array.size(); ++i)
      count += !std::isfinite(array.number(i));
  return count;
}

class SlopeTest {
public:
  SlopeTest(EntryOp model, EntryOp partial, Call call, double tolerance)
      : model(model), call(std::move(call)), tolerance(tolerance) {
    for (WriteOp write : partial.getOps<WriteOp>())
      if (write.getSlot() == Slot::Gradient || write.getSlot() == Slot::InputGradient)
        sources.push_back({{write.getSlot(), write.getName().str()}});
    // Given inputs and fresh weights often sit on a tie or a kink. A point nearby does not.
    for (Source &source : sources) {
      source.origin = this->call.slots.at(source.slot());
      source.direction = randomDirection(source.origin);
    }
    // They may also sit at the edge of a function's domain, so one side may be better.
    double distance = 1e-3;
    if (int64_t undefined = countUndefined(runAt(sources, distance));
        undefined > 0 && countUndefined(runAt(sources, -distance)) < undefined)
      distance = -distance;
    for (Source &source : sources)
      source.origin = this->call.slots.at(source.slot()) =
          moved(source.origin, source.direction, distance);
    ignoreUndefinedOutputs();
    Slots results = run(partial, this->call);
    for (Source &source : sources) {
      source.direction = randomDirection(source.origin);
      for (auto [d, g, x] : llvm::zip(source.direction.cells, results.at(source.gradient).cells,
                                      source.origin.cells)) {
        d.real = std::isfinite(g.real) && std::isfinite(x.real) ? d.real : 0;
        source.slope += d.real != 0 ? g.real * d.real : 0;
        source.squares += d.real != 0 ? std::pow(g.real * d.real, 2) : 0;
        anyFinite |= d.real != 0;
      }
    }
    if (model.walk([](StopGradientOp) { return WalkResult::interrupt(); }).wasInterrupted())
      recordStoppedValues();
  }

  Slopes conclude() {
    Slopes slopes = along(sources);
    slopes.compared = anyFinite;
    for (const Source &source : sources)
      if (!slopes.agree && slopes.culprit.empty() && !along(source).agree)
        slopes.culprit = source.gradient.second;
    return slopes;
  }

private:
  struct Source {
    SlotName slot() const {
      return {gradient.first == Slot::Gradient ? Slot::Parameter : Slot::Input, gradient.second};
    }

    SlotName gradient;
    Array origin, direction;
    double slope = 0;
    double squares = 0;
  };

  Array randomDirection(Array array) {
    std::normal_distribution<double> distribution(0, scaleOf(array));
    for (Cell &cell : array.cells)
      cell.real = distribution(random);
    return array;
  }

  static Array moved(Array array, const Array &direction, double distance) {
    for (auto [x, d] : llvm::zip(array.cells, direction.cells))
      x.real += distance * d.real;
    return array;
  }

  /// An infinity or a NaN has no slope, so the gradient must not start from one.
  void ignoreUndefinedOutputs() {
    for (const auto &[name, output] : runAt({}, 0)) {
      auto seed = call.slots.find({Slot::OutputGradient, name.second});
      if (name.first != Slot::Output || seed == call.slots.end())
        continue;
      // Leaving a tie may have changed a shape that depends on data.
      if (seed->second.shape != output.shape)
        seed->second = randomDirection(output);
      for (auto [weight, y] : llvm::zip(seed->second.cells, output.cells))
        weight.real = std::isfinite(y.real) ? weight.real : 0;
    }
  }

  /// The gradient treats what it is stopped at as constant, so the differences have to as well.
  void recordStoppedValues() {
    call.observe = [&](Value value, Array &array) {
      if (value.getDefiningOp<StopGradientOp>())
        stopped[value].push_back(array);
    };
    run(model, call);
  }

  Slots runAt(ArrayRef<Source> moving, double distance) {
    for (const Source &source : moving)
      call.slots[source.slot()] = moved(source.origin, source.direction, distance);
    auto remaining = stopped;
    call.observe = [&](Value value, Array &array) {
      if (auto found = remaining.find(value); found != remaining.end() && !found->second.empty()) {
        array = std::move(found->second.front());
        found->second.pop_front();
      }
    };
    Slots results = run(model, call);
    call.observe = {};
    for (const Source &source : moving)
      call.slots[source.slot()] = source.origin;
    return results;
  }

  /// What the backward pass starts from for a slot that the model writes, or null.
  const Array *weightsOf(const SlotName &name) const {
    if (name.first == Slot::Result && !seedOf(name.second).empty())
      return &call.slots.at({Slot::Setting, seedOf(name.second)});
    auto found = call.slots.find({Slot::OutputGradient, name.second});
    return name.first == Slot::Output && found != call.slots.end() ? &found->second : nullptr;
  }

  Slopes along(ArrayRef<Source> moving) {
    Slopes slopes;
    double squares = 0;
    for (const Source &source : moving) {
      slopes.derived += source.slope;
      squares += source.squares;
    }
    // A shorter step crosses fewer kinks, and a longer one suffers less from rounding.
    for (double step : {1e-7, 1e-9, 1e-5}) {
      Slots ahead = runAt(moving, step);
      Slots behind = runAt(moving, -step);
      double change = 0;
      double magnitude = 0;
      for (const auto &[name, output] : ahead) {
        const Array *weights = weightsOf(name);
        for (int64_t i = 0; weights && i < output.size(); ++i) {
          double part = weights->number(i) * (output.number(i) - behind.at(name).number(i));
          if (!std::isfinite(part) || part == 0)
            continue;
          change += part;
          magnitude += std::pow(weights->number(i) * output.number(i), 2);
        }
      }
      slopes.measured = change / (2 * step);
      double rounding = 1e-15 * std::max(std::sqrt(magnitude), 1e-3) / step;
      slopes.agree =
          std::abs(slopes.measured - slopes.derived) <= tolerance * std::sqrt(squares) + rounding;
      if (slopes.agree)
        break;
    }
    return slopes;
  }

  EntryOp model;
  Call call;
  double tolerance;
  std::mt19937_64 random{1};
  std::vector<Source> sources;
  bool anyFinite = false;
  DenseMap<Value, std::deque<Array>> stopped;
};

} // namespace

Slopes compareSlopes(EntryOp model, EntryOp partial, Call call, double tolerance) {
  return SlopeTest(model, partial, std::move(call), tolerance).conclude();
}

} // namespace gradc::checking
