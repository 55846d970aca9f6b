#include "dialects/plan/Ops.h"
#include "passes/plan/Parts.h"
#include "passes/plan/Passes.h"
#include "passes/plan/RowSums.h"

#include <llvm/ADT/MapVector.h>

using namespace gradc::graph;
using mlir::Operation;
using mlir::StringAttr;
using mlir::Value;

namespace gradc::plan {

#define GEN_PASS_DEF_LOWEREMBEDDINGS
#include "passes/plan/Passes.h.inc"

namespace {

using Gradients = llvm::SmallVector<EmbeddingGradOp>;

BinaryOp asSum(Value value) {
  auto binary = value.getDefiningOp<BinaryOp>();
  return binary && binary.getKind() == BinaryKind::Add ? binary : nullptr;
}

/// The terms of `value` if it is nothing but a sum of embedding gradients, and otherwise none.
Gradients embeddingTerms(Value value) {
  Gradients terms;
  for (llvm::SmallVector<Value> pending = {value}; !pending.empty();) {
    Value term = pending.pop_back_val();
    if (auto gradient = term.getDefiningOp<EmbeddingGradOp>())
      terms.push_back(gradient);
    else if (BinaryOp sum = asSum(term))
      pending.append({sum.getRhs(), sum.getLhs()});
    else
      return {};
  }
  return terms;
}

/// What graph-accumulate adds to the stored gradient.
Gradients termsWrittenBy(WriteOp write) {
  BinaryOp sum = asSum(write.getValue());
  return sum && sum.getLhs().getDefiningOp<SelectOp>() ? embeddingTerms(sum.getRhs()) : Gradients();
}

bool reads(Value value, Slot slot) {
  auto read = value.getDefiningOp<ReadOp>();
  return read && read.getSlot() == slot;
}

/// The writes and reads that concern one parameter, in all entries.
struct Table {
  DeclareOp declaration;
  llvm::SmallVector<WriteOp> gradientWrites;
  llvm::MapVector<Operation *, llvm::SmallVector<WriteOp>> updates;
  llvm::SmallVector<ReadOp> gradientReads;
};

/// Rewrites the entries of a table whose gradient comes from lookups alone.
class SparseTable {
public:
  explicit SparseTable(const Table &table)
      : table(table), declaration(table.declaration), name(declaration.getName()),
        shape(shapeOf(declaration.getType())), b(declaration.getLoc(), declaration) {}

  void rewrite() {
    bool sparseUpdates = true;
    llvm::SmallVector<RowSums> written;
    int64_t maxRows = 1;
    for (WriteOp write : table.gradientWrites) {
      Gradients terms = termsWrittenBy(write);
      sparseUpdates &= llvm::all_of(terms, [](EmbeddingGradOp op) { return op.getSparse(); });
      moveTo(write);
      written.push_back(RowSums::of(b, terms));
      maxRows = std::max(maxRows, written.back().rows.extent(0).upper());
    }
    declaration.setMaxRows(maxRows);
    for (auto [write, gradient] : llvm::zip(table.gradientWrites, written)) {
      moveTo(write);
      b.write(Slot::Gradient, name, gradient.sums);
      b.write(Slot::GradientRows, name, gradient.rows.pad(Dim(maxRows), Dim(0), 1, b.dim(-1)));
      write->erase();
    }

    if (sparseUpdates)
      for (const auto &[entry, writes] : table.updates)
        updateRows(writes);
    for (ReadOp read : table.gradientReads) {
      moveTo(read);
      auto entry = read->getParentOfType<graph::EntryOp>();
      if (entry.getSymName() == "gradient_norm")
        sumOverRows(read, stored().sums);
      else
        read.replaceAllUsesWith(stored().dense(shape[0]).value());
    }
  }

private:
  void moveTo(Operation *op) {
    b.setInsertionPoint(op);
    b.setLoc(op->getLoc());
  }

  RowSums stored() {
    Dim count = storedRowsOf(declaration);
    return {b.read(Slot::GradientRows, name, tensorType(count, b.getI64Type())),
            b.read(Slot::Gradient, name,
                   tensorType({count, shape[1]}, elementOf(declaration.getType())))};
  }

  /// The touched rows, and the one gradient that an update starts from.
  std::pair<Value, RowSums> findGradient(Value update) {
    llvm::SetVector<Value> seen;
    seen.insert(update);
    for (size_t i = 0; i < seen.size(); ++i) {
      if (reads(seen[i], Slot::Gradient))
        return {seen[i], stored()};
      if (Gradients terms = embeddingTerms(seen[i]); !terms.empty())
        return {seen[i], RowSums::of(b, terms)};
      if (Operation *op = seen[i].getDefiningOp(); !mlir::isa<BroadcastOp>(op))
        seen.insert_range(op->getOperands());
    }
    throw Error("the update of '" + name.str() + "' does not use its gradient");
  }

  /// An elementwise value of the table's shape, for the touched rows alone.
  Tensor onRows(Value value, const RowSums &gradient, llvm::DenseMap<Value, Tensor> &known) {
    if (Tensor result = known.lookup(value))
      return result;
    Operation *op = value.getDefiningOp();
    if (!isElementwise(op)) {
      bool uniform = mlir::isa<BroadcastOp>(op) && rankOf(op->getOperand(0)) == 0;
      return known[value] = uniform ? b(op->getOperand(0)).broadcast(gradient.sums.shape(), {})
                                    : gradient.rowsOf(b(value));
    }
    Tensors operands;
    for (Value operand : op->getOperands())
      operands.push_back(onRows(operand, gradient, known));
    return known[value] = copyOnto(b, op, operands, {gradient.sums.shape()})[0];
  }

  void updateRows(llvm::ArrayRef<WriteOp> writes) {
    WriteOp last = writes.back();
    moveTo(last);
    auto [whole, gradient] = findGradient(last.getValue());
    llvm::DenseMap<Value, Tensor> known;
    known[whole] = gradient.sums;
    for (WriteOp write : writes)
      WriteRowsOp::create(b, write.getSlot(), name, write.getValue().getType(), gradient.rows,
                          onRows(write.getValue(), gradient, known));
    for (WriteOp write : writes)
      write.erase();
  }

  /// Untouched rows add nothing to a sum of squares, so it is taken over the stored ones.
  void sumOverRows(Value whole, Tensor sums) {
    llvm::DenseMap<Value, Tensor> known;
    known[whole] = sums;
    llvm::SetVector<Operation *> users(whole.user_begin(), whole.user_end());
    for (size_t i = 0; i < users.size(); ++i) {
      if (auto reduce = mlir::dyn_cast<ReduceOp>(users[i])) {
        moveTo(reduce);
        reduce.replaceAllUsesWith(onRows(reduce.getInput(), {{}, sums}, known).sum().value());
      } else {
        users.insert_range(users[i]->getUsers());
      }
    }
  }

  const Table &table;
  DeclareOp declaration;
  llvm::StringRef name;
  Shape shape;
  Builder b;
};

llvm::MapVector<StringAttr, Table> findTables(mlir::ModuleOp module) {
  llvm::MapVector<StringAttr, Table> tables;
  for (DeclareOp parameter : declarationsOf(module, Slot::Parameter))
    tables[parameter.getNameAttr()].declaration = parameter;
  module.walk([&](Operation *op) {
    using enum Slot;
    if (auto read = mlir::dyn_cast<ReadOp>(op); read && read.getSlot() == Gradient)
      tables[read.getNameAttr()].gradientReads.push_back(read);
    auto write = mlir::dyn_cast<WriteOp>(op);
    if (write && write.getSlot() == Gradient)
      tables[write.getNameAttr()].gradientWrites.push_back(write);
    else if (write && llvm::is_contained({Parameter, FirstMoment, SecondMoment}, write.getSlot()))
      tables[write.getNameAttr()].updates[op->getParentOp()].push_back(write);
  });
  tables.remove_if([](const auto &entry) {
    const Table &table = entry.second;
    return !table.declaration || table.gradientWrites.empty() ||
           llvm::any_of(table.gradientWrites,
                        [](WriteOp write) { return termsWrittenBy(write).empty(); });
  });
  return tables;
}

struct LowerEmbeddings : impl::LowerEmbeddingsBase<LowerEmbeddings> {
  void runOnOperation() override {
    auto rewrite = [&] {
      for (const auto &[name, table] : findTables(getOperation()))
        SparseTable(table).rewrite();
      // What is left feeds a dense update, or a sum with a table's dense use.
      getOperation().walk([&](EmbeddingGradOp op) {
        Builder b(op.getLoc(), op);
        op.replaceAllUsesWith(RowSums::of(b, op).dense(shapeOf(op)[0]).value());
        op.erase();
      });
    };
    if (mlir::failed(reportErrors(getOperation(), rewrite)))
      signalPassFailure();
  }
};

} // namespace
} // namespace gradc::plan
