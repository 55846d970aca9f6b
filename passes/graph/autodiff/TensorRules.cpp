// The rules of ops that move or combine elements.
#include "dialects/graph/ComputedExtents.h"
#include "passes/graph/Formulas.h"
#include "passes/graph/autodiff/Pullback.h"

using namespace mlir;

namespace gradc::graph {
namespace {

template <typename IndexingOp>
Tensors indicesOf(IndexingOp op, const Pullback &p) {
  return llvm::map_to_vector(op.getIndices(), [&](Value index) { return p(index); });
}

Tensor suffixSums(Tensor x, int64_t axis) {
  return x.flip(axis).scan(Combiner::Sum, axis).flip(axis);
}

/// 1 where the condition holds and 0 elsewhere, in a type that counts well.
Tensor ones(Tensor condition, Tensor like) {
  return condition.convert(workingType(like.element()));
}

Tensor withoutZeros(Tensor x) { return select(equal(x, 0), 1, x); }

/// The product of the factors other than x, from the count of zeros among all factors and the
/// product of the rest. Dividing the result by x would fail at a zero.
Tensor otherFactors(Tensor x, Tensor zeros, Tensor nonzeroProduct) {
  return select(equal(zeros, ones(equal(x, 0), x)), nonzeroProduct / withoutZeros(x), 0);
}

/// The places of a scatter, as a way from its updates to its result and back.
struct Places {
  Tensor collect(Combiner kind, Tensor table, Tensor updates) const {
    return table.scatter(kind, updates, indices, axes);
  }
  Tensor spread(Tensor table) const { return table.gather(shape, indices, axes); }

  Shape shape;
  Tensors indices;
  AxesRef axes;
};

struct TensorRules {
  static void pullBack(BroadcastOp op, Pullback &p) {
    p.give(op.getInput(), [&] { return p.gradient(op).sum(otherAxes(op.getAxes(), rankOf(op))); });
  }

  static void pullBack(ReshapeOp op, Pullback &p) {
    p.give(op.getInput(), [&] { return p.gradient(op).reshape(shapeOf(op.getInput())); });
  }

  static void pullBack(TransposeOp op, Pullback &p) {
    p.give(op.getInput(),
           [&] { return p.gradient(op).transpose(inversePermutation(op.getPermutation())); });
  }

  static void pullBack(SliceOp op, Pullback &p) {
    p.give(op.getInput(), [&] {
      return p.gradient(op).pad(shapeOf(op.getInput()), op.getStarts(), op.getSteps());
    });
  }

  static void pullBack(PadOp op, Pullback &p) {
    Tensor x = p(op.getInput());
    Tensor dy = p.gradient(op);
    p.give(op.getInput(), [&] { return dy.slice(x.shape(), op.getStarts(), op.getSteps()); });
    p.give(op.getFill(), [&] {
      Tensor inside = p.builder.splat(x.shape(), 1, p.builder.getI1Type());
      return select(inside.pad(dy.shape(), op.getStarts(), op.getSteps()), 0, dy).sum();
    });
  }

  static void pullBack(ConcatOp op, Pullback &p) {
    auto axis = static_cast<int64_t>(op.getAxis());
    Dim start;
    for (Value input : op.getInputs()) {
      Dim count = shapeOf(input)[axis];
      p.give(input, [&] { return p.gradient(op).sliceAxis(axis, start, count); });
      start += count;
    }
  }

  static void pullBack(WindowsOp op, Pullback &p) {
    p.give(op.getInput(), [&] {
      return p.gradient(op).overlapAdd(shapeOf(op.getInput()), op.getStrides(), op.getDilations());
    });
  }

  static void pullBack(OverlapAddOp op, Pullback &p) {
    p.give(op.getInput(), [&] {
      Tensor dy = p.gradient(op);
      return p.builder.make<WindowsOp>(shapeOf(op.getInput()), dy.element(), dy, op.getStrides(),
                                       op.getDilations());
    });
  }

  static void pullBack(GatherOp op, Pullback &p) {
    p.give(op.getInput(), [&] {
      Tensor zeros = p(op.getInput()).filled(0);
      return zeros.scatter(Combiner::Sum, p.gradient(op), indicesOf(op, p), op.getAxes());
    });
  }

  static void pullBack(MoveRowsOp op, Pullback &p) {
    p.give(op.getInput(),
           [&] { return moveRows(p.gradient(op), p(op.getTargets()), p(op.getSources())); });
  }

  static void pullBack(ScatterOp op, Pullback &p) {
    Tensor x = p(op.getInput());
    Tensor u = p(op.getUpdates());
    Tensor dy = p.gradient(op);
    Places places{u.shape(), indicesOf(op, p), op.getAxes()};
    auto give = [&](Pullback::Contribution toInput, Pullback::Contribution toUpdates) {
      p.give(op.getInput(), toInput, op.getUpdates(), toUpdates);
    };
    switch (op.getKind()) {
    case Combiner::Sum:
      return give([&] { return dy; }, [&] { return places.spread(dy); });
    case Combiner::Replace:
      return give([&] { return places.collect(Combiner::Replace, dy, u.filled(0)); },
                  [&] {
                    Tensor turn = p.builder.linearIndex(u.shape(), allAxes(u.rank()));
                    Tensor none = p.builder.splat(x.shape(), 0, turn.element());
                    Tensor last = places.spread(places.collect(Combiner::Max, none, turn));
                    return select(equal(turn, last), places.spread(dy), 0);
                  });
    case Combiner::Product: {
      Tensor zeros = places.collect(Combiner::Sum, ones(equal(x, 0), x), ones(equal(u, 0), u));
      Tensor rest = dy * places.collect(Combiner::Product, withoutZeros(x), withoutZeros(u));
      return give([&] { return otherFactors(x, zeros, rest); },
                  [&] { return otherFactors(u, places.spread(zeros), places.spread(rest)); });
    }
    case Combiner::Min:
    case Combiner::Max: {
      Tensor inputWins = equal(x, p(op));
      Tensor updateWins = equal(u, places.spread(p(op)));
      Tensor share =
          widened(dy) / places.collect(Combiner::Sum, ones(inputWins, x), ones(updateWins, u));
      return give([&] { return select(inputWins, share, 0); },
                  [&] { return select(updateWins, places.spread(share), 0); });
    }
    }
  }

  static void pullBack(ReduceOp op, Pullback &p) {
    Tensor x = p(op.getInput());
    Tensor dy = p.gradient(op);
    AxesRef axes = op.getAxes();
    auto spread = [&](Tensor reduced) { return reduced.unreduce(x.shape(), axes); };
    p.give(op.getInput(), [&] {
      if (op.getKind() == Combiner::Sum)
        return spread(dy);
      if (op.getKind() == Combiner::Product)
        return otherFactors(x, spread(ones(equal(x, 0), x).sum(axes)),
                            spread(dy * withoutZeros(x).reduce(Combiner::Product, axes)));
      Tensor wins = equal(x, spread(p(op)));
      return select(wins, spread(widened(dy) / ones(wins, x).sum(axes)), 0);
    });
  }

  static void pullBack(ScanOp op, Pullback &p) {
    auto axis = static_cast<int64_t>(op.getAxis());
    Tensor x = p(op.getInput());
    Tensor dy = p.gradient(op);
    p.give(op.getInput(), [&] {
      if (op.getKind() == Combiner::Sum)
        return suffixSums(dy, axis);
      // Nothing after the first zero has a gradient, and that zero has the one it would have as 1.
      Tensor zerosSoFar = ones(equal(x, 0), x).scan(Combiner::Sum, axis);
      Tensor firstZero = equal(x, 0) & equal(zerosSoFar, 1);
      Tensor asOne = select(firstZero, 1, x).scan(Combiner::Product, axis);
      return select(equal(zerosSoFar, 0), suffixSums(dy * p(op), axis) / x,
                    select(firstZero, suffixSums(dy * asOne, axis), 0));
    });
  }

  static void pullBack(ContractOp op, Pullback &p) {
    Tensor dy = p.gradient(op);
    Axes result = allAxes(dy.rank());
    AxesRef lhs = op.getLhsLoops();
    AxesRef rhs = op.getRhsLoops();
    p.give(
        op.getLhs(), [&] { return contract(dy, result, p(op.getRhs()), rhs, lhs); }, //
        op.getRhs(), [&] { return contract(p(op.getLhs()), lhs, dy, result, rhs); });
  }

  /// The three forms sum the same products, so each operand's gradient is the form that computes
  /// it, with the gradient of the result in the result's place.
  static void pullBack(ConvOp op, Pullback &p) {
    ConvTensors tensors = convTensors(op);
    auto part = [&](Value value) { return value == op.getResult() ? p.gradient(op) : p(value); };
    auto form = [&](ConvForm form, Value lhs, Value rhs, Value result) {
      p.give(result, [&] {
        return conv(form, part(lhs), part(rhs), shapeOf(result), geometryOf(op),
                    static_cast<int64_t>(op.getGroups()));
      });
    };
    if (op.getForm() != ConvForm::Input)
      form(ConvForm::Input, tensors.output, tensors.filter, tensors.input);
    if (op.getForm() != ConvForm::Output)
      form(ConvForm::Output, tensors.input, tensors.filter, tensors.output);
    if (op.getForm() != ConvForm::Filter)
      form(ConvForm::Filter, tensors.input, tensors.output, tensors.filter);
  }

  /// It is found in the forward pass where it can be, and is then saved in place of the input.
  static Tensor firstLargestTap(WindowReduceOp op, Pullback &p) {
    Builder &b = p.builder;
    OpBuilder::InsertionGuard guard(b);
    if (op->getBlock() == b.getBlock())
      b.setInsertionPointAfter(op);
    Tensor windows = windowsOf(op, p(op.getInput()));
    Axes taps = tapAxesOf(op);
    int64_t none = maxElements(Shape(op.getWindow()));
    Tensor tap = b.linearIndex(windows.shape(), taps).convert(b.getI32Type());
    return select(equal(windows, p(op).unreduce(windows.shape(), taps)), tap,
                  static_cast<double>(none))
        .reduce(Combiner::Min, taps)
        .convert(b.getIntegerType(none <= INT8_MAX ? 8 : 32));
  }

  static void pullBack(WindowReduceOp op, Pullback &p) {
    p.give(op.getInput(), [&] {
      Tensor x = p(op.getInput());
      Shape windows = shapeOf(op);
      llvm::append_range(windows, op.getWindow());
      Axes taps = tapAxesOf(op);
      Tensor parts = p.gradient(op).unreduce(windows, taps);
      if (op.getKind() == Combiner::Max) {
        Tensor first = firstLargestTap(op, p);
        Tensor tap = p.builder.linearIndex(windows, taps).convert(first.element());
        parts = select(equal(tap, first.unreduce(windows, taps)), parts, 0);
      }
      return parts.paddedOverlapAdd(x.shape(), geometryOf(op));
    });
  }
};

} // namespace

void attachTensorRules(MLIRContext &context) {
  attachRules<TensorRules, BroadcastOp, ReshapeOp, TransposeOp, SliceOp, PadOp, ConcatOp, WindowsOp,
              OverlapAddOp, GatherOp, ScatterOp, ReduceOp, ScanOp, ContractOp, ConvOp,
              WindowReduceOp, MoveRowsOp>(context);
}

} // namespace gradc::graph
