#include "passes/plan/fusion/KernelWriter.h"

#include "dialects/graph/Builder.h"
#include "passes/plan/fusion/Chunks.h"
#include "passes/plan/fusion/ScalarOps.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Linalg/IR/Linalg.h>
#include <mlir/Dialect/MemRef/IR/MemRef.h>

using namespace mlir;

namespace gradc::plan {
namespace {

using Kind = Statement::Kind;

/// A memref, and the loops that run along its axes.
struct View {
  Value memref;
  Axes loops;
  bool operator==(const View &) const = default;
};

/// What the passes of one kernel share.
class KernelState {
public:
  KernelState(const Group &group, WrittenKernel &written, Location location)
      : group(group), phases(group.phases()), locals(group.statements.size()), written(written),
        b(location, written.kernel->getBody()) {}

  Value argument(Buffer *buffer, const Dim &offset, MemRefType type) {
    Block *body = written.kernel->getBody();
    for (auto [known, value] : llvm::zip(written.arguments, body->getArguments()))
      if (known.buffer == buffer && known.offset == offset && value.getType() == type)
        return value;
    written.arguments.push_back({buffer, offset});
    return body->addArgument(type, b.getLoc());
  }

  View view(Buffer *buffer, const Affine &place, bool allLoops = false) {
    Axes loops = allLoops ? graph::allAxes(std::ssize(group.extents)) : loopsMoving(place);
    return {argument(buffer, place.offset, typeOf(place, loops, buffer->element)), loops};
  }

  View dequantized(const ExprNode &matrix) {
    if (!group.contraction)
      throw Error("only a tiled product can read the result of plan.dequantize");
    auto tables = llvm::map_to_vector(matrix.operands, [&](const Expr &table) {
      return argument(table->buffer, table->place.offset,
                      viewType(table->length, Dim(1), storageType(table->type)));
    });
    tables.resize(3);
    Axes loops = loopsMoving(matrix.place);
    return {DequantizedOp::create(b, typeOf(matrix.place, loops, matrix.type), tables[0], tables[1],
                                  tables[2], matrix.quantization, ShapeRef(matrix.place.offset)),
            loops};
  }

  /// The whole buffer, for computed offsets.
  Value table(Buffer *buffer) {
    return argument(buffer, 0,
                    viewType(graph::product(buffer->shape), Dim(1), storageType(buffer->element)));
  }

  View local(AxesRef loops, Type element, TypedAttr initial = {}) {
    Shape extents = graph::extentsAt(group.extents, loops);
    auto type = viewType(extents, rowMajorStrides(extents), element);
    return {LocalOp::create(b, type, initial), Axes(loops)};
  }

  const Group &group;
  Axes phases;
  /// Where each statement leaves its value for later passes, if it does.
  std::vector<View> locals;
  WrittenKernel &written;
  ScalarBuilder b;

private:
  static Axes loopsMoving(const Affine &place) {
    return llvm::filter_to_vector<4>(graph::allAxes(std::ssize(place.strides)),
                                     [&](int64_t loop) { return place.strides[loop] != 0; });
  }

  MemRefType typeOf(const Affine &place, AxesRef loops, Type element) const {
    return viewType(graph::extentsAt(group.extents, loops), graph::extentsAt(place.strides, loops),
                    storageType(element));
  }
};

/// Writes one linalg.generic: the statements of one phase that run per row, or the others.
class PassWriter {
public:
  PassWriter(KernelState &kernel, int64_t phase, bool perRow)
      : kernel(kernel), group(kernel.group), phase(phase), perRow(perRow),
        body(std::make_unique<Block>()), b(kernel.b.getLoc(), body.get()) {}

  void write() {
    for (int64_t i = 0; i < std::ssize(group.statements); ++i) {
      const Statement &statement = group.statements[i];
      if (statement.perRow == perRow && kernel.phases[i] == phase)
        writeStatement(i);
      if (perRow && statement.kind == Kind::Reduce && kernel.phases[i] + 1 == phase)
        store(statement, resultOf(i));
    }
    if (!outputs.empty() || scatters)
      finish();
  }

  /// Yields each value into a local of its own.
  void write(ArrayRef<Expr> formulas) {
    for (const Expr &formula : formulas) {
      Value value = evaluate(formula, 0);
      output(kernel.local(group.loops(false), value.getType()), [&](Value) { return value; });
    }
    finish();
  }

private:
  struct Operand {
    View view;
    BlockArgument element;
    Value yielded;
  };

  BlockArgument addArgument(const View &view) {
    return body->addArgument(graph::elementOf(view.memref), b.getLoc());
  }

  Value input(const View &view) {
    for (const Operand &known : inputs)
      if (known.view == view)
        return known.element;
    inputs.push_back({view, addArgument(view)});
    return inputs.back().element;
  }

  /// `next` is given what the view holds.
  Value output(const View &view, function_ref<Value(Value)> next) {
    BlockArgument element = addArgument(view);
    outputs.push_back({view, element, next(element)});
    return outputs.back().yielded;
  }

  void store(const Statement &statement, Value value) {
    if (statement.buffer->stored)
      output(kernel.view(statement.buffer, statement.place),
             [&](Value) { return b.toStorage(value, statement.buffer->element); });
  }

  Value index(const Affine &place) {
    Value sum = place.offset == 0 ? Value() : b.dim(place.offset);
    for (auto [loop, stride] : llvm::enumerate(place.strides)) {
      if (stride == 0)
        continue;
      Value term = arith::IndexCastOp::create(b, b.getI64Type(), linalg::IndexOp::create(b, loop));
      if (stride != 1)
        term = arith::MulIOp::create(b, term, b.dim(stride));
      sum = sum ? arith::AddIOp::create(b, sum, term) : term;
    }
    return sum ? sum : b.dim(0);
  }

  Value tableIndex(const Affine &place, Value offset) {
    return arith::IndexCastOp::create(b, b.getIndexType(),
                                      arith::AddIOp::create(b, index(place), offset));
  }

  /// The value that statement `i` writes, from wherever this pass can get it.
  Value resultOf(int64_t i) {
    const Statement &statement = group.statements[i];
    if (Value known = results.lookup(i))
      return known;
    Value value;
    if (const View &local = kernel.locals[i]; local.memref)
      value = b.round(input(local), statement.buffer->element);
    else if (statement.buffer->stored && kernel.phases[i] < phase)
      value = b.fromStorage(input(kernel.view(statement.buffer, statement.place)));
    else
      value = evaluate(statement.value, i);
    return results[i] = value;
  }

  Value evaluate(const Expr &expr, int64_t statement, bool rounded = true) {
    if (Value known = values.lookup(expr.get()))
      return known;
    if (expr->quantization)
      return values[expr.get()] = b.fromStorage(input(kernel.dequantized(*expr)));
    auto operands = llvm::map_to_vector(
        expr->operands, [&](const Expr &operand) { return evaluate(operand, statement); });
    Value value;
    if (expr->kind == ExprNode::Kind::Constant) {
      value = b.constant(expr->constant);
    } else if (expr->kind == ExprNode::Kind::Index) {
      value = index(expr->place);
    } else if (expr->kind == ExprNode::Kind::Gather) {
      value = b.fromStorage(memref::LoadOp::create(b, kernel.table(expr->buffer),
                                                   tableIndex(expr->place, operands[0])));
    } else if (expr->isLoad()) {
      int64_t producer = group.producerOf(*expr, statement);
      value = producer >= 0 ? resultOf(producer)
                            : b.fromStorage(input(kernel.view(expr->buffer, expr->place)));
    } else {
      value = b.apply(*expr, operands);
      if (rounded)
        value = b.round(value, expr->type);
    }
    return values[expr.get()] = value;
  }

  void accumulate(const Statement &statement, int64_t i, Value value) {
    Type element = statement.buffer->element;
    auto combine = [&](Value old) {
      return b.toStorage(b.combine(statement.combiner, b.fromStorage(old), value, element),
                         element);
    };
    if (!statement.extraOffset) {
      output(kernel.view(statement.buffer, statement.place), combine);
      return;
    }
    Value table = kernel.table(statement.buffer);
    Value at = tableIndex(statement.place, evaluate(statement.extraOffset, i));
    Value next = combine(memref::LoadOp::create(b, table, at));
    if (statement.guard)
      StoreIfOp::create(b, evaluate(statement.guard, i), next, table, at);
    else
      memref::StoreOp::create(b, next, table, at);
    scatters = true;
  }

  void writeStatement(int64_t i) {
    const Statement &statement = group.statements[i];
    Type element = statement.buffer->element;
    if (statement.kind == Kind::Accumulate)
      return accumulate(statement, i, evaluate(statement.value, i));
    if (statement.kind == Kind::Assign) {
      Value value = resultOf(i);
      store(statement, value);
      if (perRow && isReadByLaterPass(i)) {
        kernel.locals[i] = kernel.local(group.loops(false), computeType(element));
        output(kernel.locals[i], [&](Value) { return value; });
      }
      return;
    }
    Value term = evaluate(statement.value, i, /*rounded=*/!group.contraction);
    kernel.locals[i] = kernel.local(group.loops(false), computeType(element),
                                    computeAttr(graph::identityOf(statement.combiner, element)));
    Value total = output(kernel.locals[i], [&](Value sum) {
      return b.combine(statement.combiner, sum, term, element);
    });
    if (statement.kind == Kind::Scan)
      store(statement, total);
  }

  bool isReadByLaterPass(int64_t i) const {
    for (int64_t user = i + 1; user < std::ssize(group.statements); ++user) {
      const Statement &later = group.statements[user];
      if ((!later.perRow || kernel.phases[user] > phase) &&
          reads(later.value, [&](const ExprNode &node) { return group.statements[i].feeds(node); }))
        return true;
    }
    return false;
  }

  void finish() {
    int64_t count = perRow ? std::ssize(group.loops(false)) : std::ssize(group.extents);
    // linalg takes the extent of each loop from some operand.
    Axes covered;
    for (const Operand &operand : llvm::concat<Operand>(inputs, outputs))
      covered.append(operand.view.loops);
    if (Axes missing = graph::otherAxes(covered, count); !missing.empty())
      input(kernel.local(missing, b.getI1Type()));

    SmallVector<AffineMap> maps;
    SmallVector<Value> memrefs;
    unsigned unordered = body->getNumArguments();
    for (const Operand &operand : llvm::concat<Operand>(inputs, outputs)) {
      memrefs.push_back(operand.view.memref);
      maps.push_back(AffineMap::getMultiDimMapWithTargets(
          count, llvm::to_vector_of<unsigned>(operand.view.loops), b.getContext()));
    }
    linalg::YieldOp::create(
        b, llvm::map_to_vector(outputs, [](const Operand &operand) { return operand.yielded; }));
    for (Operand &operand : llvm::concat<Operand>(inputs, outputs))
      operand.element.replaceAllUsesWith(addArgument(operand.view));
    body->eraseArguments(0, unordered);

    auto iterators =
        llvm::map_to_vector(ArrayRef(group.reduced).take_front(count), [](bool reduced) {
          return reduced ? utils::IteratorType::reduction : utils::IteratorType::parallel;
        });
    auto generic =
        linalg::GenericOp::create(kernel.b, ValueRange(memrefs).take_front(inputs.size()),
                                  ValueRange(memrefs).drop_front(inputs.size()), maps, iterators);
    generic.getRegion().push_back(body.release());
  }

  KernelState &kernel;
  const Group &group;
  int64_t phase;
  bool perRow;
  std::unique_ptr<Block> body;
  ScalarBuilder b;
  SmallVector<Operand> inputs, outputs;
  DenseMap<const ExprNode *, Value> values;
  DenseMap<int64_t, Value> results;
  bool scatters = false;
};

WrittenKernel startKernel(Location location, KernelKind kind, ShapeRef parallel, ShapeRef reduced) {
  OpBuilder builder(location.getContext());
  WrittenKernel written;
  written.kernel = KernelOp::create(builder, location, "", kind, parallel, reduced, IntegerAttr());
  written.kernel->getRegion().emplaceBlock();
  return written;
}

} // namespace

WrittenKernel writeKernel(const Group &group, Location location, const TargetFacts &facts) {
  WrittenKernel written =
      startKernel(location, group.kind(), graph::extentsAt(group.extents, group.loops(false)),
                  graph::extentsAt(group.extents, group.loops(true)));
  KernelState state(group, written, location);
  if (const Statement &sort = group.statements.front(); sort.kind == Kind::Sort) {
    Value keys = state.view(sort.value->buffer, sort.value->place, /*allLoops=*/true).memref;
    SortOp::create(state.b, keys, state.view(sort.buffer, sort.place, /*allLoops=*/true).memref,
                   sort.descending, isUnsigned(sort.value->type));
  } else {
    for (int64_t phase = 0; phase <= *llvm::max_element(state.phases) + 1; ++phase) {
      PassWriter(state, phase, /*perRow=*/true).write();
      PassWriter(state, phase, /*perRow=*/false).write();
    }
  }

  if (int64_t chunks = chunksFor(group, facts); chunks > 1) {
    written.workspaceBytes = workspaceBytesFor(group, chunks);
    written.kernel->setChunks(chunks);
    written.kernel->getBody()->addArgument(
        viewType(Dim(written.workspaceBytes), Dim(1), state.b.getI8Type()), location);
  }
  return written;
}

WrittenKernel writeKernel(const WholeKernel &whole) {
  WrittenKernel written = startKernel(whole.origin, whole.kind, whole.parallel, whole.reduced);
  Group loops{whole.parallel, SmallVector<bool>(whole.parallel.size())};
  KernelState state(loops, written, whole.origin);
  auto viewsOf = [&](ArrayRef<Stored> tensors) {
    return llvm::map_to_vector(tensors, [&](const Stored &tensor) {
      const ExprNode &load = *tensor.load;
      return state.argument(load.buffer, load.place.offset,
                            viewType(tensor.shape, load.place.strides, storageType(load.type)));
    });
  };
  SmallVector<Value> reads = viewsOf(whole.reads);
  SmallVector<Value> writes = viewsOf(whole.writes);
  for (ArrayRef<Expr> formulas : whole.formulas)
    PassWriter(state, 0, /*perRow=*/false).write(formulas);
  whole.create(state.b, reads, writes);
  return written;
}

} // namespace gradc::plan
