// Turns an ONNX model into graph IR. These functions throw gradc::Error for what they refuse.
#pragma once

#include "compiler/Options.h"
#include "dialects/Error.h"

#include <llvm/ADT/StringMap.h>
#include <llvm/Support/JSON.h>
#include <mlir/IR/BuiltinOps.h>
#include <mlir/IR/OwningOpRef.h>

#include <memory>

namespace gradc {

/// Memory, and whatever keeps it alive.
struct SharedBytes {
  llvm::ArrayRef<std::byte> data;
  std::shared_ptr<const void> owner;
  /// Whether it is a part of a mapped file, whose pages can be dropped and read again.
  bool isMapped = false;
};

/// The initial value of each parameter: dense, little-endian and in its ONNX layout, where a bool
/// takes a byte. External data is mapped, so it need not be aligned.
class Weights {
public:
  void add(llvm::StringRef name, SharedBytes bytes) { tensors[name] = std::move(bytes); }

  llvm::ArrayRef<std::byte> bytes(llvm::StringRef name) const {
    auto found = tensors.find(name);
    if (found == tensors.end())
      throw Error("the model has no parameter '" + name.str() + "'");
    return found->second.data;
  }

private:
  llvm::StringMap<SharedBytes> tensors;
};

struct ImportedModel {
  /// Declarations, requirements and one `graph.entry @model`. That reads inputs, parameters and
  /// the settings `training` and `random_key`, and writes outputs and running statistics.
  mlir::OwningOpRef<mlir::ModuleOp> module;
  Weights weights;
  std::vector<std::string> warnings;
  /// A serialized ModelProto: the model in inference mode, without the data of its parameters.
  std::string exportTemplate;
  /// The files that were read, external data included.
  std::vector<std::filesystem::path> files;
};

ImportedModel importModel(const std::filesystem::path &path, const ImportOptions &options,
                          mlir::MLIRContext &context);
/// For a model in memory, which cannot have external data.
ImportedModel importModel(llvm::ArrayRef<std::byte> bytes, const ImportOptions &options,
                          mlir::MLIRContext &context);

/// Adds what the table of roles has for a declaration, or for the module as a whole.
void describeRoles(mlir::Operation *op, llvm::json::Object &object);

/// Describes a model as JSON, also one with unbound dimensions or unsupported nodes.
std::string describeModel(const std::filesystem::path &path, const ImportOptions &options);

} // namespace gradc
