#include "passes/plan/fusion/WholeOps.h"

#include "passes/plan/fusion/Views.h"

using namespace mlir;
using gradc::graph::elementOf;
using gradc::graph::shapeOf;

namespace gradc::plan {
namespace {

using Exprs = SmallVector<Expr>;

/// The operands of attend and attend_grad.
enum Role : uint8_t {
  Query,
  Key,
  Values,
  Bias,
  Allowed,
  Fill,
  Keep,
  Blocks,
  Attended,
  Statistics,
  ResultGradient
};

/// Attention's results lie as [batch, position, head, channel], as the next layer reads them.
const Axes headsInside = {0, 2, 1, 3};

bool isAligned(const Dim &elements, Type element, const TargetFacts &facts) {
  return exactDiv(elements * graph::byteWidth(element), facts.rowAlignmentBytes).has_value();
}

bool startsAligned(const Expr &value, const TargetFacts &facts) {
  for (const Buffer *buffer = value->buffer; buffer && buffer->stacked; buffer = buffer->stacked)
    if (!isAligned(product(buffer->shape), value->type, facts))
      return false;
  return value->isLoad() && isAligned(value->place.offset, value->type, facts);
}

Stored allocate(Storage &storage, ShapeRef shape, Type element, AxesRef order = {}) {
  return {storage.allocate(shape, element, order), Shape(shape)};
}

Stored allocateLike(Storage &storage, Value tensor, AxesRef order = {}) {
  return {storage.allocate(tensor, order), shapeOf(tensor)};
}

Expr copied(Storage &storage, const Expr &value, ShapeRef shape, AxesRef order) {
  Expr copy = storage.allocate(shape, value->type, order);
  storage.assign(copy, value, shape);
  return copy;
}

/// What the library may need beyond the workspace that the runtime always has: the tensors in
/// another layout or with more channels, and the partial sums of a filter.
int64_t workspaceBytesOf(graph::ConvOp op) {
  constexpr int64_t channelMultiple = 8, filterCopies = 8, alwaysThere = int64_t{32} << 20;
  graph::ConvTensors tensors = convTensors(op);
  int64_t bytes = filterCopies * graph::maxElements(shapeOf(tensors.filter)) * 4;
  bool aligned =
      llvm::all_of(ArrayRef(shapeOf(tensors.filter)).take_front(2), [](const Dim &channels) {
        return exactDiv(channels, channelMultiple).has_value();
      });
  if (!aligned || elementOf(op).isF32()) {
    for (Value tensor : {tensors.input, tensors.output}) {
      Shape shape = shapeOf(tensor);
      shape[1] = ceilDiv(shape[1], channelMultiple) * channelMultiple;
      bytes += graph::maxElements(shape) * graph::byteWidth(elementOf(op));
    }
  }
  return bytes > alwaysThere / 2 ? bytes + alwaysThere : 0;
}

Exprs store(Storage &storage, graph::ConvOp op, ArrayRef<Expr> operands) {
  graph::ConvTensors tensors = convTensors(op);
  WholeKernel kernel{KernelKind::Convolution, shapeOf(tensors.output),
                     Shape(ShapeRef(shapeOf(tensors.filter)).drop_front())};
  for (auto [value, expr] : llvm::zip_equal(op->getOperands(), operands))
    kernel.reads.push_back({forConvolution(storage, expr, shapeOf(value)), shapeOf(value)});
  kernel.writes = {allocateLike(storage, op, channelsLast(graph::rankOf(op)))};
  if (int64_t bytes = workspaceBytesOf(op))
    kernel.writes.push_back(allocate(storage, Dim(bytes), IntegerType::get(op.getContext(), 8)));
  kernel.create = [op](ImplicitLocOpBuilder &b, ValueRange reads, ValueRange writes) mutable {
    ConvolutionOp::create(b, reads, writes, op.getForm(), op.getStrides(), op.getDilations(),
                          op.getPads());
  };
  Expr result = kernel.writes.front().load;
  storage.run(std::move(kernel));
  return {result};
}

/// Schedules the launches of one op of attention.
class AttentionParts {
public:
  AttentionParts(Storage &storage, Operation *op, ArrayRef<Expr> operands)
      : storage(storage), op(op), operands(operands) {
    for (Role role : {Query, Key, Values})
      common.push_back(rows(role));
  }

  /// Copied, unless its rows are aligned.
  Stored rows(Role role) {
    Shape shape = shapeOf(op->getOperand(role));
    const Expr &value = operands[role];
    return {hasAlignedRows(value, storage.facts) ? value
                                                 : copied(storage, value, shape, headsInside),
            shape};
  }

  Stored whole(Role role) const { return {operands[role], shapeOf(op->getOperand(role))}; }

  void run(AttentionPart part, ArrayRef<Stored> more, ArrayRef<Stored> writes) {
    WholeKernel kernel{KernelKind::Attention,
                       shapeOf(op->getOperand(Bias)),
                       {},
                       common,
                       SmallVector<Stored>(writes)};
    llvm::append_range(kernel.reads, more);
    if (operands[Blocks]->isLoad())
      kernel.reads.push_back(whole(Blocks));
    kernel.formulas = {{operands[Bias], operands[Allowed], operands[Fill]}, {operands[Keep]}};
    kernel.create = [part, op = op](ImplicitLocOpBuilder &b, ValueRange reads, ValueRange written) {
      AttentionPartOp::create(b, reads, written, part,
                              op->getAttrOfType<FloatAttr>("scale").getValue(),
                              op->hasAttr("guarded"));
    };
    storage.run(std::move(kernel));
  }

private:
  Storage &storage;
  Operation *op;
  ArrayRef<Expr> operands;
  SmallVector<Stored> common;
};

Exprs store(Storage &storage, AttendOp op, ArrayRef<Expr> operands) {
  Stored result = allocateLike(storage, op.getResult(), headsInside);
  Stored statistics = allocateLike(storage, op.getStatistics());
  AttentionParts(storage, op, operands).run(AttentionPart::Forward, {}, {result, statistics});
  return {result.load, statistics.load};
}

Exprs store(Storage &storage, AttendGradOp op, ArrayRef<Expr> operands) {
  AttentionParts parts(storage, op, operands);
  auto gradients = llvm::map_to_vector(op.getResults(), [&](OpResult result) {
    return allocateLike(storage, result, result.getResultNumber() == Bias ? Axes() : headsInside);
  });
  Shape shape = shapeOf(op.getStatistics());
  shape.back() = 4;
  Stored rowTerms = allocate(storage, shape, elementOf(op.getStatistics()));
  Stored dy = parts.rows(ResultGradient);
  SmallVector<Stored> ofQueries = {gradients[Query], rowTerms};
  if (!op.getBiasGradient().use_empty())
    ofQueries.push_back(gradients[Bias]);
  parts.run(AttentionPart::Queries, {dy, parts.whole(Statistics), parts.rows(Attended)}, ofQueries);
  parts.run(AttentionPart::Keys, {dy, rowTerms}, {gradients[Key], gradients[Values]});
  return llvm::map_to_vector(gradients, [](const Stored &gradient) { return gradient.load; });
}

Exprs store(Storage &storage, MaskBlocksOp op, ArrayRef<Expr> operands) {
  Stored blocks = allocateLike(storage, op);
  storage.run({KernelKind::Attention,
               shapeOf(op.getBias()),
               {},
               {},
               {blocks},
               {Exprs(operands)},
               [](ImplicitLocOpBuilder &b, ValueRange reads, ValueRange writes) {
                 AttentionPartOp::create(b, reads, writes, AttentionPart::Blocks, APFloat(1.0),
                                         false);
               }});
  return {blocks.load};
}

Exprs store(Storage &storage, SegmentSumOp op, ArrayRef<Expr> operands) {
  Shape shape = shapeOf(op.getValues());
  Stored sums = allocateLike(storage, op);
  WholeKernel kernel{KernelKind::Segments, shape};
  for (auto [value, expr] : llvm::zip_equal(op->getOperands(), operands))
    kernel.reads.push_back({storage.realize(expr, shapeOf(value)), shapeOf(value)});
  kernel.writes = {sums,
                   allocate(storage, {ceilDiv(shape[0], segmentChunk), shape[1]}, elementOf(op))};
  kernel.create = [](ImplicitLocOpBuilder &b, ValueRange reads, ValueRange writes) {
    AddSegmentsOp::create(b, reads, writes);
  };
  storage.run(std::move(kernel));
  return {sums.load};
}

} // namespace

Exprs storeWholeResults(Storage &storage, Operation *op, ArrayRef<Expr> operands) {
  auto storeIf = [&](bool isTaken) {
    return [&, isTaken](auto typed) { return isTaken ? store(storage, typed, operands) : Exprs(); };
  };
  return TypeSwitch<Operation *, Exprs>(op)
      .Case<graph::ConvOp>(storeIf(storage.facts.takesConvolutions))
      .Case<AttendOp, AttendGradOp, MaskBlocksOp>(storeIf(storage.facts.takesAttention))
      .Case<SegmentSumOp>(storeIf(storage.facts.takesSegmentSums))
      .Default(Exprs());
}

bool hasAlignedRows(const Expr &value, const TargetFacts &facts) {
  return startsAligned(value, facts) && value->place.strides.back() == 1 &&
         llvm::all_of(ShapeRef(value->place.strides).drop_back(),
                      [&](const Dim &stride) { return isAligned(stride, value->type, facts); });
}

bool isOfScores(OpOperand &use) {
  unsigned role = use.getOperandNumber();
  return isa<MaskBlocksOp>(use.getOwner()) ||
         (isa<AttendOp, AttendGradOp>(use.getOwner()) && role >= Bias && role <= Keep);
}

bool isReadWhole(OpOperand &use) {
  if (isa<AttendOp, AttendGradOp>(use.getOwner()))
    return use.getOperandNumber() <= Values || use.getOperandNumber() == ResultGradient;
  return isa<MultiplyOp, graph::ConvOp>(use.getOwner());
}

Expr forConvolution(Storage &storage, const Expr &value, ShapeRef shape) {
  Axes order = channelsLast(std::ssize(shape));
  bool direct = startsAligned(value, storage.facts) &&
                liesAs(value->place.strides, denseStrides(shape, order), shape);
  return direct ? value : copied(storage, value, shape, order);
}

} // namespace gradc::plan
