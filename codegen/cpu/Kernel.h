// The generators that turn a plan.kernel into functions, and the frame that they share.
#pragma once

#include "codegen/cpu/Loops.h"
#include "codegen/cpu/Target.h"

namespace gradc::codegen::cpu {

/// What one worker is given.
struct Share {
  Code &code;
  Bindings bindings;
  Int worker, workers;
  mlir::Value scratch;

  /// This worker's part of `count` units of work.
  std::pair<Int, Int> rangeOf(Int count) const {
    return {count * worker / workers, count * (worker + 1) / workers};
  }
  /// Visits this worker's points of a row-major nest.
  void forEach(llvm::ArrayRef<Int> extents,
               llvm::function_ref<void(llvm::ArrayRef<Int>)> body) const;
};

/// Writes `void KERNEL(frame, closure)`, which runs the kernel's tasks one after another. The
/// closure is an array of pointers: the dimensions, and then the kernel's arguments.
class KernelEmitter {
public:
  KernelEmitter(mlir::ModuleOp module, const Interface &interface, plan::KernelOp kernel,
                const Target &target);

  /// The task has `points` that take `cycles` each, which decides how many workers it is worth.
  void addTask(ShapeRef points, double cycles, int64_t scratchBytes,
               llvm::function_ref<void(Share &)> body);
  /// Calls the function of this name, whose body is written if the module lacks it.
  void callRoutine(Code &caller, llvm::StringRef name, llvm::ArrayRef<mlir::Value> arguments,
                   llvm::function_ref<void(Code &)> writeBody);
  mlir::LLVM::LLVMFuncOp finish();

  plan::KernelOp kernel;
  const Target &target;
  const std::vector<KernelPass> passes;
  /// The extents of all loops.
  const Shape loops;

private:
  mlir::ModuleOp module;
  const Interface &interface;
  Code launcher;
  int64_t tasks = 0;
};

void emitLoopKernel(KernelEmitter &emitter);
void emitContractionKernel(KernelEmitter &emitter);
void emitSortKernel(KernelEmitter &emitter);

/// The scratch memory that each worker of those needs. A loop kernel needs none.
int64_t contractionScratchBytes(plan::KernelOp kernel, const Target &target);
int64_t sortScratchBytes(plan::KernelOp kernel, const Target &target);

} // namespace gradc::codegen::cpu
