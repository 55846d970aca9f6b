// The stages of compilation, one function each. All throw gradc::Error for what they refuse.
#pragma once

#include "compiler/backends/Backend.h"
#include "compiler/import/Importer.h"

#include <llvm/ADT/STLFunctionalExtras.h>
#include <mlir/IR/MLIRContext.h>

namespace mlir {
class OpPassManager;
}

namespace gradc {

/// Compiles one model. It owns the MLIR context, and turns diagnostics into errors and warnings.
class Pipeline {
public:
  Pipeline(std::filesystem::path model, CompileOptions options);
  Pipeline(const Pipeline &) = delete;
  Pipeline &operator=(const Pipeline &) = delete;

  ImportedModel import();
  /// Describes the target, and adds the loss, the gradients and the optimizer. This is what
  /// `--emit graph` shows.
  void addTraining(mlir::ModuleOp module);
  /// Replaces the graph entries by kernels and launches.
  void formKernels(mlir::ModuleOp module, bool keepLogits = true);
  /// Forms the kernels and plans their memory, within any budget.
  void plan(mlir::ModuleOp module);
  /// Of a planned module. For CUDA, all but an object hold only the kernels.
  std::string generate(mlir::ModuleOp module, codegen::Format format);
  /// Takes a module that has been through addTraining to a shared library.
  void buildLibrary(mlir::ModuleOp module, const std::filesystem::path &library);

  void run(mlir::ModuleOp module, llvm::function_ref<void(mlir::OpPassManager &)> addPasses);

  /// The optimizer's name, with its default filled in.
  std::string optimizer() const;

  /// The threads that a budget has room for, and their part of the workspace.
  int64_t budgetThreads() const;
  int64_t bytesOfThreads(mlir::ModuleOp plan) const;
  /// Meets any --workspace-budget, once memory is planned.
  void fitWorkspace(mlir::ModuleOp module);

  const std::filesystem::path model;
  const CompileOptions options;
  const std::unique_ptr<const Backend> backend;
  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  std::vector<std::string> warnings;

private:
  void planMemory(mlir::ModuleOp module);

  std::string firstError;
};

/// The names of the ONNX nodes that something at `location` came from.
std::vector<std::string> nodesAt(mlir::Location location);

} // namespace gradc
