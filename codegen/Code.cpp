// Integers, dimensions and control flow.
#include "codegen/Code.h"

#include <gradc/abi.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/SCF/IR/SCF.h>

using namespace mlir;

namespace gradc::codegen {

struct IntArithmetic {
  template <typename Op>
  static Int apply(Int a, Int b, int64_t (*fold)(int64_t, int64_t)) {
    Code *code = a.code ? a.code : b.code;
    return code ? code->integer(code->make<Op>((*code)(a), (*code)(b)))
                : fold(a.constant, b.constant);
  }
};

Int operator+(Int a, Int b) {
  if (a.is(0) || b.is(0))
    return a.is(0) ? b : a;
  return IntArithmetic::apply<arith::AddIOp>(a, b, [](int64_t x, int64_t y) { return x + y; });
}

Int operator-(Int a, Int b) {
  return b.is(0) ? a : IntArithmetic::apply<arith::SubIOp>(a, b, [](int64_t x, int64_t y) {
    return x - y;
  });
}

Int operator*(Int a, Int b) {
  if (a.is(0) || b.is(1))
    return a;
  if (b.is(0) || a.is(1))
    return b;
  return IntArithmetic::apply<arith::MulIOp>(a, b, [](int64_t x, int64_t y) { return x * y; });
}

Int operator/(Int a, Int b) {
  if (b.is(1) || b.is(0))
    return a;
  return IntArithmetic::apply<arith::DivUIOp>(a, b, [](int64_t x, int64_t y) { return x / y; });
}

Int operator%(Int a, Int b) {
  if (b.is(1) || b.is(0))
    return 0;
  return IntArithmetic::apply<arith::RemUIOp>(a, b, [](int64_t x, int64_t y) { return x % y; });
}

Int min(Int a, Int b) {
  return IntArithmetic::apply<arith::MinSIOp>(a, b,
                                              [](int64_t x, int64_t y) { return std::min(x, y); });
}

Int max(Int a, Int b) {
  return IntArithmetic::apply<arith::MaxSIOp>(a, b,
                                              [](int64_t x, int64_t y) { return std::max(x, y); });
}

Ints delinearize(Int position, ArrayRef<Int> extents, bool fitIn32Bits) {
  // LLVM narrows a division whose operands it knows to be small.
  auto known = [&](Int number) { return fitIn32Bits ? number % (int64_t{1} << 32) : number; };
  Ints indices(extents.size());
  for (size_t i = extents.size(); i-- > 1;) {
    indices[i] = known(position) % known(extents[i]);
    position = known(position) / known(extents[i]);
  }
  if (!indices.empty())
    indices[0] = position;
  return indices;
}

Code::Code(ModuleOp module, const Interface &interface, const Twine &name, Type result,
           ArrayRef<Type> arguments)
    : ImplicitLocOpBuilder(UnknownLoc::get(module.getContext()), module.getContext()),
      module(module), interface(interface) {
  setInsertionPointToEnd(module.getBody());
  defined = LLVM::LLVMFuncOp::create(
      *this, name.str(),
      LLVM::LLVMFunctionType::get(result ? result : getType<LLVM::LLVMVoidType>(), arguments));
  setInsertionPointToEnd(defined.addEntryBlock(*this));
}

void Code::setDimensions(Value table, bool constant) {
  dimensionTable = table;
  prologueEnd = constant ? (*this)(0).getDefiningOp() : nullptr;
}

Value Code::dimensionAddress(const graph::DimAtom &symbol) {
  return word(dimensionTable, interface.dimensionNumber(symbol.name));
}

void Code::finish(ValueRange result) { LLVM::ReturnOp::create(*this, result); }

Value Code::operator()(Int number) {
  return number.code ? number.value
                     : make<arith::ConstantOp>(TypedAttr(getI64IntegerAttr(number.constant)));
}

Int Code::atom(const graph::DimAtom &atom) {
  using enum graph::DimAtom::Kind;
  if (atom.kind == Symbol)
    return integer(load(dimensionAddress(atom), getI64Type()));
  Int lhs = dim(atom.lhs);
  Int rhs = dim(atom.rhs);
  if (atom.kind == Min || atom.kind == Max)
    return atom.kind == Min ? min(lhs, rhs) : max(lhs, rhs);
  if (atom.rhs.lower() < 1)
    rhs = max(rhs, 1);
  // Rounds down by dividing a number that is not negative.
  Int quotient = atom.lhs.lower() >= 0
                     ? lhs / rhs
                     : select(less(lhs, 0), Int(0) - ceilDiv(Int(0) - lhs, rhs), lhs / rhs);
  return atom.kind == FloorDiv ? quotient : lhs - quotient * rhs;
}

Int Code::dim(const graph::Dim &value) {
  if (value.isStatic())
    return value.constant();
  for (const auto &[known, result] : knownDims)
    if (known == value)
      return result;
  InsertionGuard guard(*this);
  if (prologueEnd)
    setInsertionPoint(prologueEnd);
  Int sum = value.constant();
  for (const graph::DimTerm &term : value.terms()) {
    Int product = term.coefficient;
    for (const auto &factor : term.factors)
      product = product * atom(*factor);
    sum = sum + product;
  }
  if (prologueEnd)
    knownDims.emplace_back(value, sum);
  return sum;
}

Ints Code::dims(graph::ShapeRef values) {
  return llvm::map_to_vector(values, [&](const graph::Dim &value) { return dim(value); });
}

Int Code::count(graph::ShapeRef extents) {
  Int points = 1;
  for (const graph::Dim &extent : extents)
    points = points * (extent.lower() < 0 ? max(dim(extent), 0) : dim(extent));
  return points;
}

Int Code::dot(ArrayRef<Int> indices, graph::ShapeRef strides) {
  Int sum;
  for (auto [index, stride] : llvm::zip_equal(indices, strides))
    sum = sum + index * dim(stride);
  return sum;
}

Value Code::less(Int a, Int b) {
  return createOrFold<arith::CmpIOp>(arith::CmpIPredicate::slt, (*this)(a), (*this)(b));
}

Value Code::equal(Int a, Int b) {
  return createOrFold<arith::CmpIOp>(arith::CmpIPredicate::eq, (*this)(a), (*this)(b));
}

Int Code::select(Value condition, Int a, Int b) {
  return integer(make<arith::SelectOp>(condition, (*this)(a), (*this)(b)));
}

void Code::loop(Int begin, Int end, Int step, function_ref<void(Int)> body) {
  loop(begin, end, step, {}, [&](Int i, ValueRange) {
    body(i);
    return Values();
  });
}

Values Code::loop(Int begin, Int end, Int step, ValueRange initial,
                  function_ref<Values(Int, ValueRange)> body) {
  if (!begin.code && !end.code && !step.code && end.constant - begin.constant <= step.constant)
    return begin.constant < end.constant ? body(begin, initial) : Values(initial);
  auto op = scf::ForOp::create(*this, (*this)(begin), (*this)(end), (*this)(step), initial,
                               [](OpBuilder &, Location, Value, ValueRange) {});
  InsertionGuard guard(*this);
  setInsertionPointToEnd(op.getBody());
  scf::YieldOp::create(*this, body(integer(op.getInductionVar()), op.getRegionIterArgs()));
  return op.getResults();
}

void Code::advanceFrom(Int begin, Int end, function_ref<Int(Int)> body) {
  repeatWhile((*this)(begin), [&](ValueRange index) { return less(integer(index[0]), end); },
              [&](ValueRange index) { return Values{(*this)(body(integer(index[0])))}; });
}

Values Code::repeatWhile(ValueRange initial, function_ref<Value(ValueRange)> holds,
                         function_ref<Values(ValueRange)> body) {
  auto op = scf::WhileOp::create(*this, initial.getTypes(), initial);
  InsertionGuard guard(*this);
  SmallVector<Location> places(initial.size(), getLoc());
  ValueRange carried = createBlock(&op.getBefore(), {}, initial.getTypes(), places)->getArguments();
  scf::ConditionOp::create(*this, holds(carried), carried);
  carried = createBlock(&op.getAfter(), {}, initial.getTypes(), places)->getArguments();
  scf::YieldOp::create(*this, body(carried));
  return op.getResults();
}

Values Code::either(Value condition, function_ref<Values()> ifTrue,
                    function_ref<Values()> ifFalse) {
  auto arm = [&](function_ref<Values()> write) {
    return [this, write](OpBuilder &inner, Location) {
      InsertionGuard guard(*this);
      setInsertionPointToEnd(inner.getInsertionBlock());
      scf::YieldOp::create(*this, write());
    };
  };
  return scf::IfOp::create(*this, condition, arm(ifTrue), arm(ifFalse)).getResults();
}

void Code::when(Value condition, function_ref<void()> body, function_ref<void()> otherwise) {
  auto op = scf::IfOp::create(*this, condition, /*withElseRegion=*/static_cast<bool>(otherwise));
  InsertionGuard guard(*this);
  setInsertionPoint(op.thenYield());
  body();
  if (otherwise) {
    setInsertionPoint(op.elseYield());
    otherwise();
  }
}

Values Code::changeWhen(Value condition, ValueRange values, function_ref<Values()> change) {
  if (values.empty()) {
    when(condition, [&] { change(); });
    return {};
  }
  return either(condition, change, [&] { return Values(values); });
}

Value Code::call(LLVM::LLVMFuncOp callee, ValueRange arguments) {
  return LLVM::CallOp::create(*this, callee, arguments).getResult();
}

Value Code::callPointer(Value callee, ValueRange arguments, Type result) {
  Values operands = {callee};
  llvm::append_range(operands, arguments);
  auto type = LLVM::LLVMFunctionType::get(result ? result : getType<LLVM::LLVMVoidType>(),
                                          llvm::to_vector(arguments.getTypes()));
  return LLVM::CallOp::create(*this, type, operands).getResult();
}

SmallVector<Type> Code::taskArguments() {
  return {pointerType(), getI64Type(), getI64Type(), pointerType()};
}

void Code::runInParallel(Value frame, LLVM::LLVMFuncOp task, Value closure, Int mostWorkers) {
  callPointer(load(frameField(frame, offsetof(gradc_abi_frame, parallel)), pointerType()),
              {frame, make<LLVM::AddressOfOp>(task), closure, (*this)(max(mostWorkers, 1))});
}

Value Code::callLibrary(StringRef name, ValueRange arguments) {
  auto callee = module.lookupSymbol<LLVM::LLVMFuncOp>(name);
  if (!callee) {
    InsertionGuard guard(*this);
    setInsertionPointToStart(module.getBody());
    callee = LLVM::LLVMFuncOp::create(
        *this, name,
        LLVM::LLVMFunctionType::get(arguments[0].getType(), llvm::to_vector(arguments.getTypes())));
  }
  return call(callee, arguments);
}

} // namespace gradc::codegen
