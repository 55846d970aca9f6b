// The module of a program's CUDA kernels, which grows as the partitions ask for them.
#pragma once

#include "codegen/Descriptor.h"
#include "codegen/cuda/Mapping.h"

namespace gradc::codegen::cuda {

/// A function in the module, and what its launch hands it.
struct Grid {
  int64_t number;
  Dim blocks;
  int64_t threads;
  std::vector<graph::DimAtom> symbols;
  /// It does nothing after a failed check, and so takes the results before its buffers.
  bool guarded;
};

class Kernels {
public:
  Kernels(mlir::ModuleOp module, mlir::ModuleOp plan, const Interface &interface,
          int64_t capability);

  plan::KernelOp opOf(plan::LaunchOp launch) const { return kernelOf(launch).op; }
  /// How many launches from the start of `run` can be one. That is at least the first.
  size_t batchLength(llvm::ArrayRef<plan::LaunchOp> run) const;
  /// The grids that run one after another for such launches. Each takes buffersOf(batch).
  llvm::ArrayRef<Grid> gridsOf(llvm::ArrayRef<plan::LaunchOp> batch);
  static llvm::SmallVector<mlir::Value> buffersOf(llvm::ArrayRef<plan::LaunchOp> batch);
  /// It takes the results, a condition, its witness and the status to fail with.
  int64_t checkKernel();

  /// All but the PTX.
  DeviceCode description;

private:
  struct Kernel {
    plan::KernelOp op;
    std::unique_ptr<Mapping> mapping;
    /// None where a library does the work.
    Stages stages;
  };

  const Kernel &kernelOf(plan::LaunchOp launch) const {
    return kernels.at(launch.getKernelAttr().getAttr());
  }
  bool conflict(plan::LaunchOp first, plan::LaunchOp second) const;
  Grid write(llvm::ArrayRef<plan::LaunchOp> batch, size_t stage, bool guarded);
  void write(llvm::ArrayRef<plan::LaunchOp> batch, size_t stage, const Grid &grid,
             const llvm::Twine &name, int64_t capability);

  mlir::ModuleOp module;
  const Interface &interface;
  llvm::DenseMap<mlir::StringAttr, Kernel> kernels;
  /// By the names of their kernels, the places of their buffers, and whether they are guarded.
  std::map<std::string, std::vector<Grid>> grids;
  std::optional<int64_t> checkNumber;
};

} // namespace gradc::codegen::cuda
