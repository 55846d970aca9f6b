// What fusion knows of a tensor: how to compute one element from its loop indices.
#pragma once

#include "dialects/plan/Ops.h"

namespace gradc::plan {

struct Step;

/// Memory, as long as nothing is known of where it lies.
struct Buffer {
  enum class Kind : uint8_t { Temporary, Slot, Constant, Slice };
  Kind kind = Kind::Temporary;
  mlir::Type element;
  /// The extents of what it holds, densely and in any order.
  Shape shape;
  /// False for a temporary that no other step reads, which therefore needs no memory.
  bool stored = true;

  graph::Slot slot{};
  mlir::StringAttr name;
  mlir::ElementsAttr contents;
  /// A slice is the part of `stacked` that belongs to the current iteration of `loop`.
  Buffer *stacked = nullptr;
  const Step *loop = nullptr;
};

/// offset + the sum of each loop index times its stride, counted in elements.
struct Affine {
  Dim offset;
  Shape strides;
  bool operator==(const Affine &) const = default;
};

struct ExprNode;
using Expr = std::shared_ptr<const ExprNode>;

struct ExprNode {
  enum class Kind : uint8_t {
    Constant,
    Index,  ///< The value of `place`.
    Load,   ///< buffer[place]
    Gather, ///< buffer[place + operand]
    /// All of `length` elements from buffer[place], as an operand of what follows.
    Table,
    /// Element `place` of the matrix whose codes, scales and any zeros are the operands.
    Dequantized,
    Unary,
    Binary,
    Compare,
    Select,
    Convert,
    Random
  };
  Kind kind;
  mlir::Type type;
  llvm::SmallVector<Expr, 2> operands;
  /// The graph dialect's enumerator, for the kinds that have one.
  uint32_t function = 0;
  mlir::TypedAttr constant;
  Buffer *buffer = nullptr;
  Affine place;
  Dim length;
  QuantizationAttr quantization;
  mlir::LocationAttr origin;
  /// About how many instructions an element takes, with shared operands counted for each use.
  int64_t cost = 0;

  bool hasPlace() const { return kind == Kind::Index || quantization || buffer; }
  bool isLoad() const { return kind == Kind::Load; }
};

Expr makeExpr(ExprNode node);
Expr constantExpr(mlir::TypedAttr value);
Expr indexExpr(mlir::MLIRContext *context, Affine place);
Expr loadExpr(Buffer *buffer, Affine place);
Expr binaryExpr(graph::BinaryKind kind, const Expr &lhs, const Expr &rhs);
Expr compareExpr(graph::Comparison kind, const Expr &lhs, const Expr &rhs);

/// Visits each distinct node once, operands first.
void walk(const Expr &expr, llvm::function_ref<void(const ExprNode &)> visit);
/// A copy in which `edit` has seen each node that has a place.
Expr editPlaces(const Expr &expr, llvm::function_ref<void(ExprNode &)> edit);
/// `expr` with `to` wherever it has the very node `from`. Other nodes are shared where they can be.
Expr substitute(const Expr &expr, const Expr &from, const Expr &to);
bool reads(const Expr &expr, llvm::function_ref<bool(const ExprNode &)> matches);

/// The places in memory that `expr` reads.
void collectPlaces(const Expr &expr, llvm::SmallVectorImpl<Affine> &places);
/// How many elements `place` reaches at most.
int64_t footprint(const Affine &place, ShapeRef extents);
/// Orders loops, outermost first, so that the largest accesses run through memory in order. A loop
/// that no access depends on stays where it is.
Axes memoryOrder(llvm::ArrayRef<Affine> places, ShapeRef extents);
/// The same elements under another shape, if strides can express that.
std::optional<Affine> reshaped(const Affine &place, ShapeRef from, ShapeRef to);

} // namespace gradc::plan
