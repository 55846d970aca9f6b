// Parses the protobuf, and reads the fields that are newer than the ONNX classes we build with.
#pragma once

#include <llvm/ADT/ArrayRef.h>
#include <llvm/ADT/StringRef.h>
#include <onnx/onnx_pb.h>

#include <map>

namespace gradc::importer {

struct ParsedModel {
  std::shared_ptr<const onnx::ModelProto> proto;
  /// The raw data of large initializers, which stays in the file. Their messages have it empty.
  std::map<const onnx::TensorProto *, llvm::ArrayRef<std::byte>> leftInFile;
};

/// Refuses what is no model, and a file that would take absurd memory to hold.
ParsedModel parseModel(llvm::ArrayRef<std::byte> bytes, bool mayLeaveData);

llvm::StringRef overloadOf(const onnx::NodeProto &node);
llvm::StringRef overloadOf(const onnx::FunctionProto &function);
std::vector<onnx::AttributeProto> defaultAttributesOf(const onnx::FunctionProto &function);

/// An entry of metadata_props, or nothing.
llvm::StringRef metadataOf(const onnx::NodeProto &node, llvm::StringRef key);
llvm::StringRef metadataOf(const onnx::ValueInfoProto &info, llvm::StringRef key);
llvm::StringRef metadataOf(const onnx::GraphProto &graph, llvm::StringRef key);
void addMetadata(onnx::NodeProto &node, llvm::StringRef key, llvm::StringRef value);

} // namespace gradc::importer
