#include "codegen/Vectorizer.h"

#include "codegen/Polynomials.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Dialect/MemRef/IR/MemRef.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;
using arith::CmpFPredicate;

namespace gradc::codegen {
namespace {

int64_t widthOf(Value value) {
  auto vector = dyn_cast<VectorType>(value.getType());
  return vector ? vector.getNumElements() : 1;
}

/// Whether the function has no instruction and no polynomial, so the C library computes it.
bool needsLibrary(Operation *op) {
  using namespace math;
  if (isa<arith::RemFOp>(op))
    return true;
  if (!isa<MathDialect>(op->getDialect()) ||
      isa<AbsFOp, AbsIOp, SqrtOp, FloorOp, CeilOp, RoundEvenOp>(op))
    return false;
  return !op->getResult(0).getType().isF32() ||
         !isa<ExpOp, ExpM1Op, LogOp, Log1pOp, TanhOp, ErfOp>(op);
}

Value callForEachLane(Code &code, Operation *op, ValueRange operands) {
  std::string name = op->getName().stripDialect().str();
  if (isa<math::PowFOp, arith::RemFOp>(op))
    name = isa<math::PowFOp>(op) ? "pow" : "fmod";
  if (op->getResult(0).getType().isF32())
    name += "f";
  int64_t width = widthOf(operands[0]);
  if (width == 1)
    return code.callLibrary(name, operands);
  return code.loop(0, width, 1, operands[0], [&](Int lane, ValueRange result) {
    auto scalars = llvm::map_to_vector(operands, [&](Value operand) {
      return code.make<LLVM::ExtractElementOp>(operand, code(lane));
    });
    return Values{
        code.make<LLVM::InsertElementOp>(result[0], code.callLibrary(name, scalars), code(lane))};
  })[0];
}

/// IEEE's minimum and maximum also order the two zeros, which costs several more instructions.
Value extremum(Code &code, Operation *op, Value a, Value b) {
  auto beats = isa<arith::MaximumFOp>(op) ? CmpFPredicate::OGT : CmpFPredicate::OLT;
  Value result = code.make<arith::SelectOp>(code.make<arith::CmpFOp>(beats, b, a), b, a);
  // LLVM drops this where b is a constant, as in ReLU.
  return code.make<arith::SelectOp>(code.make<arith::CmpFOp>(CmpFPredicate::UNO, b, b), b, result);
}

/// A copy of an elementwise op, as wide as its widest operand.
Value emitElementwise(Code &code, Operation *op, Values operands) {
  int64_t width = 1;
  for (Value operand : operands)
    width = std::max(width, widthOf(operand));
  for (Value &operand : operands)
    operand = code.spread(operand, width);
  if (needsLibrary(op))
    return callForEachLane(code, op, operands);
  if (isa<math::ExpOp>(op))
    return exponential(code, operands[0]);
  if (isa<math::ErfOp>(op))
    return errorFunction(code, operands[0]);
  if (isa<arith::MaximumFOp, arith::MinimumFOp>(op))
    return extremum(code, op, operands[0], operands[1]);

  Type type = op->getResult(0).getType();
  OperationState state(code.getLoc(), op->getName(), operands,
                       width == 1 ? type : VectorType::get(width, type),
                       op->getAttrDictionary().getValue());
  return code.OpBuilder::create(state)->getResult(0);
}

class PassEmitter {
public:
  PassEmitter(Code &code, const KernelPass &pass, const Point &point, Bindings &bindings)
      : code(code), pass(pass), point(point), bindings(bindings) {}

  /// Null stands for the end of the body.
  Value emitUpTo(Value wanted) {
    Block &body = pass.op->getRegion(0).front();
    for (auto [access, element] : llvm::zip_equal(pass.accesses, body.getArguments()))
      if (!element.use_empty())
        values[element] = access.isLocal()
                              ? bindings.at(access.memref)
                              : code.load(addressAt(code, access, point, bindings),
                                          element.getType(), point.lanes, laneStride(access));
    for (Operation &op : body.without_terminator())
      if (!values.contains(wanted))
        emit(&op);
    return values.lookup(wanted);
  }

  void emit() {
    emitUpTo({});
    Operation *yield = pass.op->getRegion(0).front().getTerminator();
    for (auto [access, result] : llvm::zip_equal(
             ArrayRef(pass.accesses).take_back(yield->getNumOperands()), yield->getOperands()))
      write(access, values.at(result));
  }

private:
  Int laneStride(const Access &access) {
    return point.vectorLoop < 0 ? 0 : code.dim(access.strides[point.vectorLoop]);
  }

  void write(const Access &access, Value value) {
    if (!point.lanes.mask && llvm::is_contained(point.streamed, &access))
      return code.stream(value, addressAt(code, access, point, bindings), point.lanes.width);
    if (!access.isLocal())
      return code.store(value, addressAt(code, access, point, bindings), point.lanes,
                        laneStride(access));
    value = code.spread(value, point.lanes.width);
    // Lanes past the end of a reduced loop must not count.
    if (point.lanes.mask && access.strides[point.vectorLoop] == 0)
      value = code.make<arith::SelectOp>(point.lanes.mask, value, bindings.at(access.memref));
    bindings[access.memref] = value;
  }

  void emitIndex(linalg::IndexOp op) {
    auto loop = static_cast<int64_t>(op.getDim());
    Value index = code(point.indices[loop]);
    if (loop == point.vectorLoop && point.lanes.width > 1) {
      firstOfRun[op] = point.indices[loop];
      index = code.make<arith::AddIOp>(code.spread(index, point.lanes.width),
                                       code.laneNumbers(point.lanes.width, code.getI64Type()));
    }
    values[op] = index;
  }

  /// Follows which integers count up by one from lane to lane, so that a table is read in whole
  /// vectors where it can be.
  void trackRun(Operation *op) {
    for (unsigned i = 0; i < op->getNumOperands(); ++i) {
      auto run = firstOfRun.find(op->getOperand(i));
      if (run == firstOfRun.end())
        continue;
      Int first = run->second;
      if (isa<arith::IndexCastOp>(op))
        firstOfRun[op->getResult(0)] = first;
      else if (isa<arith::AddIOp>(op) && widthOf(values.at(op->getOperand(1 - i))) == 1)
        firstOfRun[op->getResult(0)] = first + code.integer(values.at(op->getOperand(1 - i)));
    }
  }

  /// Whether an index of the first lane is always a multiple of the number of lanes.
  bool startsVector(Value index) const {
    int64_t width = point.lanes.width;
    auto holds = [&](Value operand) { return startsVector(operand); };
    return TypeSwitch<Operation *, bool>(index.getDefiningOp() ? index.getDefiningOp() : pass.op)
        .Case([&](linalg::IndexOp op) { return std::cmp_equal(op.getDim(), point.vectorLoop); })
        .Case([&](arith::ConstantOp op) {
          return cast<IntegerAttr>(op.getValue()).getInt() % width == 0;
        })
        .Case([&](plan::DimOp op) { return exactDiv(op.getValue()[0], width).has_value(); })
        .Case<arith::AddIOp, arith::IndexCastOp>(
            [&](Operation *op) { return llvm::all_of(op->getOperands(), holds); })
        .Case([&](arith::MulIOp op) { return holds(op.getRhs()) || holds(op.getLhs()); })
        .Default(false);
  }

  /// Loads from a table, or stores `value` to it.
  Value accessTable(Value memref, Value index, Lanes lanes, Value value = {}) {
    lanes.aligned = lanes.aligned && startsVector(index);
    Type element = graph::elementOf(memref);
    Value table = bindings.at(memref);
    Value offsets = values.at(index);
    auto run = firstOfRun.find(index);
    if (run == firstOfRun.end() && widthOf(offsets) > 1) {
      if (!value)
        return code.gather(table, offsets, element, lanes);
      code.scatter(value, table, offsets, lanes);
      return {};
    }
    bool uniform = run == firstOfRun.end();
    Value pointer = code.advance(table, uniform ? code.integer(offsets) : run->second, element);
    if (!value)
      return code.load(pointer, element, lanes, uniform ? 0 : 1);
    code.store(value, pointer, lanes);
    return {};
  }

  void emitStoreIf(plan::StoreIfOp op) {
    auto store = [&](const Lanes &lanes) {
      accessTable(op.getTable(), op.getIndex(), lanes, values.at(op.getValue()));
    };
    Value condition = values.at(op.getCondition());
    if (widthOf(condition) == 1)
      return code.when(condition, [&] { store(point.lanes); });
    store({point.lanes.width,
           point.lanes.mask ? code.make<arith::AndIOp>(point.lanes.mask, condition) : condition});
  }

  void emit(Operation *op) {
    if (auto index = dyn_cast<linalg::IndexOp>(op))
      return emitIndex(index);
    if (auto store = dyn_cast<plan::StoreIfOp>(op))
      return emitStoreIf(store);
    if (auto store = dyn_cast<memref::StoreOp>(op)) {
      accessTable(store.getMemRef(), store.getIndices()[0], point.lanes,
                  values.at(store.getValue()));
      return;
    }
    trackRun(op);
    Value result;
    if (auto dim = dyn_cast<plan::DimOp>(op))
      result = code(code.dim(dim.getValue()[0]));
    else if (auto load = dyn_cast<memref::LoadOp>(op))
      result = accessTable(load.getMemRef(), load.getIndices()[0], point.lanes);
    else if (isa<arith::IndexCastOp>(op))
      result = values.at(op->getOperand(0));
    else
      result = emitElementwise(
          code, op, llvm::map_to_vector(op->getOperands(), [&](Value v) { return values.at(v); }));
    values[op->getResult(0)] = result;
  }

  Code &code;
  const KernelPass &pass;
  const Point &point;
  Bindings &bindings;
  DenseMap<Value, Value> values;
  DenseMap<Value, Int> firstOfRun;
};

} // namespace

void emitPass(Code &code, const KernelPass &pass, const Point &point, Bindings &bindings) {
  PassEmitter(code, pass, point, bindings).emit();
}

Value emitValue(Code &code, const KernelPass &pass, const Point &point, Bindings &bindings,
                Value wanted) {
  return PassEmitter(code, pass, point, bindings).emitUpTo(wanted);
}

Values accumulate(Code &code, const KernelPass &pass, const Point &point, Bindings &bindings,
                  ValueRange sums) {
  for (auto [local, sum] : llvm::zip_equal(pass.accumulators(), sums))
    bindings[local] = sum;
  emitPass(code, pass, point, bindings);
  return llvm::map_to_vector(pass.accumulators(), [&](Value local) { return bindings.at(local); });
}

Values initialValues(Code &code, const KernelPass &pass, int64_t lanes) {
  return llvm::map_to_vector(pass.accumulators(), [&](plan::LocalOp local) {
    return code.spread(code.make<arith::ConstantOp>(*local.getInitial()), lanes);
  });
}

Value combineLanes(Code &code, const KernelPass &pass, plan::LocalOp local, Value sum) {
  for (int64_t half = widthOf(sum) / 2; half >= 1; half /= 2) {
    auto part = [&](int64_t first) {
      if (half == 1)
        return code.make<vector::ExtractOp>(sum, first);
      return code.make<vector::ShuffleOp>(
          sum, sum, ArrayRef(llvm::to_vector(llvm::seq(first, first + half))));
    };
    Value low = part(0);
    sum = combine(code, pass, local, low, part(half));
  }
  return sum;
}

Value addressAt(Code &code, const Access &access, const Point &point, const Bindings &bindings) {
  if (Value elsewhere = point.staged.lookup(&access))
    return elsewhere;
  return code.advance(bindings.at(access.memref), code.dot(point.indices, access.strides),
                      graph::elementOf(access.memref));
}

Value combine(Code &code, const KernelPass &pass, plan::LocalOp accumulator, Value a, Value b) {
  linalg::GenericOp generic = pass.op;
  size_t result =
      llvm::find(generic.getOutputs(), accumulator.getResult()) - generic.getOutputs().begin();
  Operation *combiner = generic.getBody()->getTerminator()->getOperand(result).getDefiningOp();
  return emitElementwise(code, combiner, {a, b});
}

} // namespace gradc::codegen
