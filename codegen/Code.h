// Writes functions in scf, arith and vector ops over raw pointers, in a form that reads like C.
#pragma once

#include "codegen/Interface.h"

#include <mlir/Dialect/LLVMIR/LLVMDialect.h>

namespace gradc::codegen {

class Code;

/// An i64 at run time. Division and remainder take operands that are not negative.
class Int {
public:
  Int(int64_t constant = 0) : constant(constant) {} // NOLINT(google-explicit-constructor)
  Int(Code &code, mlir::Value value) : code(&code), value(value) {}

  bool is(int64_t number) const { return !code && constant == number; }

private:
  friend class Code;
  friend struct IntArithmetic;

  int64_t constant = 0;
  Code *code = nullptr;
  mlir::Value value;
};

Int operator+(Int a, Int b);
Int operator-(Int a, Int b);
Int operator*(Int a, Int b);
Int operator/(Int a, Int b);
Int operator%(Int a, Int b);
Int min(Int a, Int b);
Int max(Int a, Int b);
inline Int ceilDiv(Int a, Int b) { return (a + (b - 1)) / b; }

using Ints = llvm::SmallVector<Int>;
using Values = llvm::SmallVector<mlir::Value>;

/// The indices that `position` has in a row-major nest with these extents. A device divides 32 bits
/// several times as fast as 64.
Ints delinearize(Int position, llvm::ArrayRef<Int> extents, bool fitIn32Bits = false);

/// `element`, or a vector of it if `like` is one.
mlir::Type withElement(mlir::Type like, mlir::Type element);

/// Consecutive elements that are handled as one vector. A width of 1 is a scalar.
struct Lanes {
  int64_t width = 1;
  /// Null if all of them are in range.
  mlir::Value mask;
  /// Consecutive elements start at a multiple of their size together.
  bool aligned = false;
};

/// The body of one new function.
class Code : public mlir::ImplicitLocOpBuilder {
public:
  Code(mlir::ModuleOp module, const Interface &interface, const llvm::Twine &name,
       mlir::Type result, llvm::ArrayRef<mlir::Type> arguments);

  mlir::LLVM::LLVMFuncOp function() const { return defined; }
  mlir::Value argument(unsigned i) { return defined.getArgument(i); }
  /// Says where the values of the named dimensions are. If they are `constant`, each expression is
  /// computed just once, at this point.
  void setDimensions(mlir::Value table, bool constant = true);
  /// The place of a named dimension in that table.
  mlir::Value dimensionAddress(const graph::DimAtom &symbol);
  void finish(mlir::ValueRange result = {});

  template <typename Op, typename... Arguments>
  mlir::Value make(Arguments... arguments) {
    return Op::create(*this, arguments...);
  }

  mlir::Value operator()(Int number);
  Int integer(mlir::Value value) { return {*this, value}; }
  Int dim(const graph::Dim &value);
  Ints dims(graph::ShapeRef values);
  /// The points in a nest of loops, of which one with a negative extent has none.
  Int count(graph::ShapeRef extents);
  Int dot(llvm::ArrayRef<Int> indices, graph::ShapeRef strides);
  mlir::Value less(Int a, Int b);
  mlir::Value equal(Int a, Int b);
  Int select(mlir::Value condition, Int a, Int b);

  void loop(Int begin, Int end, Int step, llvm::function_ref<void(Int)> body);
  Values loop(Int begin, Int end, Int step, mlir::ValueRange initial,
              llvm::function_ref<Values(Int, mlir::ValueRange)> body);
  /// Like a loop, but the body returns the next index.
  void advanceFrom(Int begin, Int end, llvm::function_ref<Int(Int)> body);
  Values repeatWhile(mlir::ValueRange initial,
                     llvm::function_ref<mlir::Value(mlir::ValueRange)> holds,
                     llvm::function_ref<Values(mlir::ValueRange)> body);
  Values either(mlir::Value condition, llvm::function_ref<Values()> ifTrue,
                llvm::function_ref<Values()> ifFalse);
  void when(mlir::Value condition, llvm::function_ref<void()> body,
            llvm::function_ref<void()> otherwise = {});
  /// `values`, or what `change` makes of them if the condition holds.
  Values changeWhen(mlir::Value condition, mlir::ValueRange values,
                    llvm::function_ref<Values()> change);
  /// Calls a function of the module, or declares and calls one of the C library.
  mlir::Value call(mlir::LLVM::LLVMFuncOp callee, mlir::ValueRange arguments);
  mlir::Value callLibrary(llvm::StringRef name, mlir::ValueRange arguments);

  mlir::Value callPointer(mlir::Value callee, mlir::ValueRange arguments, mlir::Type result = {});
  /// Those of a gradc_abi_task.
  llvm::SmallVector<mlir::Type> taskArguments();
  void runInParallel(mlir::Value frame, mlir::LLVM::LLVMFuncOp task, mlir::Value closure,
                     Int mostWorkers);

  mlir::Type pointerType() { return getType<mlir::LLVM::LLVMPointerType>(); }
  mlir::Value advance(mlir::Value pointer, Int count, mlir::Type element);
  mlir::Value advanceBytes(mlir::Value pointer, Int bytes) {
    return advance(pointer, bytes, getI8Type());
  }
  mlir::Value word(mlir::Value table, Int i) { return advance(table, i, getI64Type()); }
  /// Room on the stack, which starts with the first `count` words of `source`.
  mlir::Value stackWords(int64_t capacity, mlir::Value source = {}, int64_t count = 0);
  /// A word may hold a pointer, of any width.
  mlir::Value pointerInWord(mlir::Value table, Int i) {
    return load(word(table, i), pointerType());
  }
  /// Element `i` of a table of pointers.
  mlir::Value pointerAt(mlir::Value table, Int i);
  /// The address of a field of a gradc_abi_frame, given its `offsetof` on this machine. All are
  /// pointers, so the target's layout follows from their order.
  mlir::Value frameField(mlir::Value frame, size_t offset) {
    return advance(frame, static_cast<int64_t>(offset / sizeof(void *)), pointerType());
  }

  /// Lane i is `stride` elements after lane i - 1. Lanes that are masked off load as zero.
  mlir::Value load(mlir::Value pointer, mlir::Type element, const Lanes &lanes = {},
                   Int stride = 1);
  void store(mlir::Value value, mlir::Value pointer, const Lanes &lanes = {}, Int stride = 1);
  /// Stores a whole vector past the caches, at an address that is a multiple of its size. Other
  /// threads may not see it before a fence.
  void stream(mlir::Value value, mlir::Value pointer, int64_t width);
  void fence();
  mlir::Value gather(mlir::Value pointer, mlir::Value offsets, mlir::Type element,
                     const Lanes &lanes);
  void scatter(mlir::Value value, mlir::Value pointer, mlir::Value offsets, const Lanes &lanes);
  void prefetch(mlir::Value pointer);

  /// A vector of `width`, unless `value` is one already or the width is 1.
  mlir::Value spread(mlir::Value value, int64_t width);
  /// A vector of these scalars, and back. A scalar unpacks to itself.
  mlir::Value pack(mlir::ValueRange scalars);
  Values unpack(mlir::Value vector);
  /// 0, 1, ..., width - 1.
  mlir::Value laneNumbers(int64_t width, mlir::Type element);
  /// `width` lanes, of which the first `count` are on. The count may be any number.
  Lanes firstLanes(int64_t width, Int count);

private:
  Int atom(const graph::DimAtom &atom);
  mlir::Value toMemory(mlir::Value value, int64_t width);
  mlir::Value fromMemory(mlir::Value value, mlir::Type element);

  mlir::ModuleOp module;
  const Interface &interface;
  mlir::LLVM::LLVMFuncOp defined;
  mlir::Value dimensionTable;
  /// Dims are computed once, ahead of this op at the top of the function.
  mlir::Operation *prologueEnd = nullptr;
  std::vector<std::pair<graph::Dim, Int>> knownDims;
};

} // namespace gradc::codegen
