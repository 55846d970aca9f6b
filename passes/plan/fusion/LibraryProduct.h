// A contraction in the form that a BLAS takes: one batch of matrices times another.
#pragma once

#include "passes/plan/fusion/Storage.h"

namespace gradc::plan {

/// Memory that a product is a term of. See plan.product.
struct Destination {
  /// A load, over the axes of the product's result.
  Expr target;
  Dim adds;
  bool accumulates = false;
  /// The value that then needs no store of its own.
  mlir::Value delivers;
};

/// Schedules a product, after a copy of each operand that is no such batch where it lies.
class LibraryProduct {
public:
  LibraryProduct(Storage &storage, MultiplyOp op, llvm::ArrayRef<Expr> operands);

  /// A load of the result, in new memory.
  Expr store();
  /// False, with nothing scheduled, unless the target is a batch of matrices.
  bool addTo(const Destination &destination);

private:
  enum Role : uint8_t { Batch, Left, Right, Summed, RoleCount };

  Role roleOf(int64_t loop) const;
  Dim countOf(Role role) const;
  Axes join(llvm::ArrayRef<Role> roles) const;
  /// A load over one loop for each role, or null if strides cannot express that.
  Expr collapsed(const Expr &value) const;
  Stored along(const Expr &load, llvm::ArrayRef<Role> roles) const;
  /// Whether a collapsed load is a batch of matrices with these two axes.
  bool isMatrices(const Expr &load, Role rows, Role columns) const;
  /// A collapsed load of a dense copy, in which these roles lie from the outermost in.
  Expr copyOf(const Expr &value, llvm::ArrayRef<Role> roles);
  Expr matrices(Role own);
  Expr bias(Role columns);
  /// `result` is collapsed, and its `columns` lie side by side.
  void run(const Expr &result, Role columns, const Destination &destination);

  Storage &storage;
  MultiplyOp op;
  Shape extents;
  int64_t rank;
  std::array<AxesRef, 2> loops;
  /// Over all loops. The third is the bias, if there is one.
  std::array<Expr, 3> factors;
  /// The loops of each role, outermost first.
  std::array<Axes, RoleCount> members;
};

} // namespace gradc::plan
