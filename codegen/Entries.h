// The functions that the descriptor points to, which run on the host for every target.
#pragma once

#include "codegen/Addresses.h"

namespace gradc::codegen {

/// A function that branches by blocks, so that it can return from inside a loop.
class HostCode : public Code {
public:
  HostCode(mlir::ModuleOp module, const Interface &interface, const llvm::Twine &name,
           mlir::Type result, llvm::ArrayRef<mlir::Type> arguments);

  mlir::Block *newBlock() { return &function().getBody().emplaceBlock(); }
  void continueIn(mlir::Block *next);
  void failUnless(mlir::Value condition, Int status, llvm::function_ref<void()> beforeFailing = {});
  void repeat(Int begin, Int end, llvm::function_ref<void(Int)> body);
};

/// Writes the control flow of a partition. A target adds how its kernels are started.
class PartitionWriter {
public:
  PartitionWriter(mlir::ModuleOp module, const Interface &interface, const llvm::Twine &name,
                  mlir::Type result, llvm::ArrayRef<mlir::Type> arguments);
  /// Of a gradc_abi_partition.
  PartitionWriter(mlir::ModuleOp module, const Interface &interface, const llvm::Twine &name);
  virtual ~PartitionWriter() = default;

  mlir::LLVM::LLVMFuncOp writeFunction(llvm::ArrayRef<mlir::Operation *> steps);

protected:
  /// The launches follow one another, with no other step between them.
  virtual void launch(llvm::ArrayRef<plan::LaunchOp> run) = 0;
  /// Precedes each step other than a launch.
  virtual void startStep(mlir::Operation *) {}
  virtual void check(plan::CheckOp op) = 0;
  /// The bool in a buffer.
  virtual mlir::Value flagAt(mlir::Value buffer) = 0;
  /// The i64 in a buffer.
  virtual mlir::Value numberAt(mlir::Value buffer) = 0;
  virtual void tiles(plan::TilesOp op) { runTiles(op, 0, code.count(op.getCounts())); }

  /// Makes `words` long enough for `count`. Nothing stays in it from one step to the next.
  mlir::Value words(int64_t count);
  void setDimensions(mlir::Value table);
  void runTiles(plan::TilesOp op, Int begin, Int end);
  void finishLaunch(mlir::Operation *op);

  mlir::ModuleOp module;
  const Interface &interface;
  HostCode code;
  Addresses addresses;
  mlir::Value dimensions;

private:
  void write(llvm::ArrayRef<mlir::Operation *> steps);
  void write(mlir::Region &region);
  void page(int64_t action, mlir::Value start, const graph::Dim &bytes);
  void write(plan::BindOp op);
  void write(plan::HostOp op);
  void write(plan::IfOp op);
  void write(plan::LoopOp op);

  mlir::LLVM::AllocaOp spareWords;
  int64_t spareCount = 0;
};

using MakeWriter = llvm::function_ref<std::unique_ptr<PartitionWriter>(const llvm::Twine &name)>;
/// Writes a function for each partition of `plan`.
void writeEntries(mlir::ModuleOp module, mlir::ModuleOp plan, const Interface &interface,
                  MakeWriter makeWriter);

/// Writes resolve_shapes, resolve_outputs, and what the partitions refer to.
void writeSupport(mlir::ModuleOp module, mlir::ModuleOp plan, const Interface &interface);

} // namespace gradc::codegen
