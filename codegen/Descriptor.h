// Writes the gradc_program of abi.h into an LLVM module.
#pragma once

#include "codegen/Interface.h"

namespace llvm {
class Module;
}

namespace gradc::codegen {

/// Of a declaration: gradc_abi_tensor.initial_digest.
constexpr llvm::StringLiteral initialDigestAttribute = "initial_digest";

/// Of the module: gradc_program.description.
constexpr llvm::StringLiteral descriptionAttribute = "graph.description";

/// Of the module: the fields of gradc_abi_budget after its size, as an array.
constexpr llvm::StringLiteral budgetAttribute = "plan.budget";

/// See gradc_abi_device_code.
struct DeviceCode {
  std::string ptx;
  int64_t computeCapability = 0;
  std::vector<std::string> kernels;
  std::vector<int64_t> sharedBytes;
  bool convolves = false;
  /// Empty if there is none.
  std::string upgradePtx;
  int64_t upgradeCapability = 0;
};

/// What the descriptor says beyond what the plan holds.
struct ProgramFacts {
  /// It prefixes the exported symbol.
  std::string name;
  /// As on the command line.
  std::string optimizer;
  std::string cpuFeatures;
  int64_t workerBytes = 0;
  std::optional<DeviceCode> deviceCode;
};

/// DLPack's code for an element type.
int64_t typeCode(mlir::Type element);

constexpr llvm::StringLiteral resolveShapesSymbol = "resolve_shapes";
constexpr llvm::StringLiteral resolveOutputsSymbol = "resolve_outputs";
constexpr llvm::StringLiteral constantsSymbol = "constants";
std::string partitionSymbol(plan::PartitionOp partition);

/// Defines NAME_program, and makes it the only symbol that `target` exports. With `isUpgrade`, it
/// instead readies `target` to be linked into the module of a lesser processor, whose descriptor
/// then points to this one.
void addDescriptor(llvm::Module &target, mlir::ModuleOp plan, const Interface &interface,
                   const ProgramFacts &facts, bool isUpgrade = false);

} // namespace gradc::codegen
