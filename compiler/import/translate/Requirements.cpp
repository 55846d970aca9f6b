#include "compiler/import/translate/Requirements.h"

#include "compiler/import/read/Model.h"

using namespace mlir;

namespace gradc::importer {

void Requirements::nonNegative(const Dim &value, const Twine &problem) {
  if (value.lower() >= 0)
    return;
  if (value.upper() < 0)
    throw Error(problem.str());
  if (value.isComputed())
    return guard(b, value, subject + ": " + problem);
  std::string &message = messages[DimsAttr::get(b.getContext(), value)];
  if (message.empty())
    message = (subject + ": " + problem).str();
}

Dim Requirements::equate(const Dim &a, const Dim &b, const Twine &problem) {
  if (a == b)
    return a;
  Dim gap = a - b;
  if (provablyDifferent(a, b))
    throw Error(problem.str());
  const DimTerm &term = gap.terms().front();
  if (!gap.isComputed() && gap.terms().size() == 1 && term.factors.size() == 1 &&
      term.factors[0]->kind == DimAtom::Kind::Symbol) {
    if (gap.constant() % term.coefficient != 0)
      throw Error(problem.str());
    throw Error(llvm::formatv("{0}, unless '{1}' is always {2}; give --dim {1}={2}, or export the "
                              "model with that axis dynamic",
                              problem.str(), term.factors[0]->name,
                              (-floorDiv(gap.constant(), term.coefficient)).str()));
  }
  if (a.asSymbol() && b.asSymbol() && !gap.isComputed())
    equalNames.emplace_back(a.asSymbol()->name, b.asSymbol()->name);
  for (const Dim &side : {gap, -gap})
    nonNegative(side, problem + ": " + a.str() + " must equal " + b.str());
  if (a.isStatic() || b.isStatic())
    return a.isStatic() ? a : b;
  if (a.isComputed() != b.isComputed())
    return a.isComputed() ? b : a;
  return b.str().size() < a.str().size() && !a.asSymbol() ? b : a;
}

void Requirements::inside(const Dim &index, const Dim &extent, const Dim &count) {
  for (const Dim &margin : {index, extent - 1 - index})
    if (margin.lower() < 0)
      nonNegative(count.lower() > 0 ? margin : max(margin, -count),
                  "index " + index.str() + " is outside an axis of extent " + extent.str());
}

void Requirements::cover(Operation *op) {
  for (Value result : op->getResults())
    for (const Dim &extent : shapeOf(result))
      if (extent.lower() < 0)
        nonNegative(extent, "the extent " + extent.str() + " is negative");

  auto part = [&](Value inner, Value outer, ShapeRef starts, AxesRef steps) {
    for (auto [count, extent, start, step] :
         llvm::zip(shapeOf(inner), shapeOf(outer), starts, steps)) {
      inside(start, extent, count);
      inside(start + (count - 1) * step, extent, count);
    }
  };
  auto windows = [&](Value inner, Value outer, AxesRef strides, AxesRef dilations) {
    Shape all = shapeOf(inner);
    Shape whole = shapeOf(outer);
    size_t count = strides.size();
    for (auto [positions, taps, extent, stride, dilation] :
         llvm::zip(ShapeRef(all).take_back(2 * count), ShapeRef(all).take_back(count),
                   ShapeRef(whole).take_back(count), strides, dilations))
      inside((positions - 1) * stride + (taps - 1) * dilation, extent, min(positions, taps));
  };
  auto indexed = [&](Value table, Value elements, AxesRef axes) {
    for (auto [axis, extent] : llvm::zip(axes, shapeOf(table)))
      if (axis < 0 && extent.lower() <= 0)
        inside(0, extent, product(shapeOf(elements)));
  };
  TypeSwitch<Operation *>(op)
      .Case([&](ReshapeOp reshape) {
        Shape from = shapeOf(reshape.getInput());
        Shape to = shapeOf(reshape);
        if (product(from) != product(to))
          equate(product(from), product(to),
                 "cannot reshape " + toString(from) + " to " + toString(to));
      })
      .Case([&](SliceOp slice) {
        part(slice, slice.getInput(), slice.getStarts(), slice.getSteps());
      })
      .Case([&](PadOp pad) { part(pad.getInput(), pad, pad.getStarts(), pad.getSteps()); })
      .Case([&](WindowsOp view) {
        windows(view, view.getInput(), view.getStrides(), view.getDilations());
      })
      .Case([&](OverlapAddOp sum) {
        windows(sum.getInput(), sum, sum.getStrides(), sum.getDilations());
      })
      .Case([&](GatherOp gather) { indexed(gather.getInput(), gather, gather.getAxes()); })
      .Case([&](ScatterOp scatter) { indexed(scatter, scatter.getUpdates(), scatter.getAxes()); })
      .Case(
          [&](LoopOp loop) { nonNegative(loop.getTripCount()[0], "the trip count is negative"); });
}

void Requirements::coverOps(EntryOp entry) {
  // Exceptions must not unwind through a walk.
  SmallVector<Operation *> ops;
  entry.walk([&](Operation *op) { ops.push_back(op); });
  for (Operation *op : ops) {
    auto location = dyn_cast<NameLoc>(op->getLoc());
    subject = location ? "node " + quote(location.getName().getValue()) : "the model";
    b.setInsertionPoint(op);
    b.setLoc(op->getLoc());
    try {
      cover(op);
    } catch (const Error &error) {
      throw Error(subject + ": " + error.what());
    }
  }
}

void Requirements::emit() const {
  for (const auto &[value, message] : messages)
    RequireOp::create(b, value, b.getStringAttr(message));
}

} // namespace gradc::importer
