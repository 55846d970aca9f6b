// Writes the function of one CUDA kernel, as one thread sees it.
#pragma once

#include "codegen/Code.h"
#include "codegen/Lowering.h"

namespace gradc::codegen::cuda {

constexpr int64_t warpThreads = 32;
/// Of every kernel but attention's.
constexpr int64_t blockThreads = 256;
/// From this capability on, a device multiplies in bfloat16 and TF32, and copies in the background.
constexpr int64_t ampere = 80;

/// What a kernel is written for.
struct BlockFacts {
  int64_t capability;
  int64_t threads = blockThreads;
};

class ThreadCode : public Code {
public:
  /// The kernel's parameters are the values of `symbols`, and then some addresses. What it writes
  /// through one of those, it reaches through no other.
  ThreadCode(mlir::ModuleOp module, const Interface &interface, const llvm::Twine &name,
             llvm::ArrayRef<graph::DimAtom> symbols, size_t addresses, BlockFacts facts);

  mlir::Value address(size_t i) { return argument(firstAddress + i); }
  /// Its number within the block.
  Int thread();
  Int block();
  void barrier();
  /// New memory that the threads of a block share.
  mlir::Value sharedMemory(int64_t bytes);
  /// The shared memory that the launch asks for, which may be more than 48 KB.
  mlir::Value dynamicSharedMemory();
  /// Starts to copy 16 bytes to shared memory. They are there after awaitCopies.
  void copyToShared(mlir::Value to, mlir::Value from);
  /// For those of this thread.
  void awaitCopies();

  /// What another lane of the warp has. All lanes must take part.
  mlir::Value fromLane(mlir::Value value, Int lane);
  /// Calls llvm.nvvm.NAME, which has `count` results of one type.
  Values intrinsic(llvm::StringRef name, mlir::ValueRange operands, mlir::Type result = {},
                   int64_t count = 1);

  const BlockFacts facts;

private:
  mlir::Value sharedVariable(const llvm::Twine &name, int64_t bytes, mlir::LLVM::Linkage linkage);

  size_t firstAddress;
  int64_t sharedCount = 0;
};

/// Makes the gpu dialect known, and what it is lowered to.
void loadGpuDialects(mlir::MLIRContext &context);
std::unique_ptr<llvm::Module> lowerToNvvm(mlir::ModuleOp module, llvm::LLVMContext &context);

} // namespace gradc::codegen::cuda
