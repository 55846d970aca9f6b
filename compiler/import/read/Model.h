// An ONNX model after reading: names are resolved, functions inlined, nodes sorted and dead ones
// dropped. It points into the parsed file, but nothing that uses it needs the protobuf headers.
#pragma once

#include "compiler/import/Importer.h"
#include "compiler/import/roles/Marks.h"
#include "compiler/import/roles/Role.h"

#include <llvm/ADT/StringExtras.h>

#include <deque>
#include <map>

namespace onnx {
class ModelProto;
class NodeProto;
} // namespace onnx

namespace gradc::importer {

constexpr int64_t newestOpset = 29;

/// The codes of TensorProto.DataType that gradc computes with. Others may be stored in it too.
enum class DataType : int32_t {
  Undefined = 0,
  Float32 = 1,
  Uint8 = 2,
  Int8 = 3,
  Uint16 = 4,
  Int16 = 5,
  Int32 = 6,
  Int64 = 7,
  Bool = 9,
  Float16 = 10,
  Float64 = 11,
  Uint32 = 12,
  Uint64 = 13,
  Bfloat16 = 16,
  Uint4 = 21,
  Int4 = 22,
  Uint2 = 25,
  Int2 = 26,
};

std::string typeName(DataType type);
/// 0 for a type that is packed, or that gradc does not support.
int64_t byteWidth(DataType type);
/// 4 or 2 for the integers that share a byte, and otherwise 0.
int64_t packedBits(DataType type);
/// The 8-bit type that packed integers are computed in. Any other type stays as it is.
DataType unpackedType(DataType type);
bool isFloat(DataType type);
/// Throws for a type that gradc does not support.
mlir::Type elementType(DataType type, mlir::MLIRContext &context);
DataType fromDlpack(int code, int bits);

/// Its bytes are as in Weights. They may be missing if the type is not supported.
struct StoredTensor {
  DataType type = DataType::Undefined;
  llvm::SmallVector<int64_t, 4> shape;
  SharedBytes bytes;

  int64_t elements() const;
  /// Whether there are elements, and all have the same bits.
  bool isSplat() const;
  /// An element of a floating-point tensor.
  double real(int64_t index) const;
  /// As a parameter holds it. Packed integers are uint8 there: with a shorter last axis if each row
  /// fills its bytes, and otherwise in one list.
  StoredTensor asHeld() const;
};

SharedBytes ownBytes(std::vector<std::byte> bytes);

/// What a model says of an input or output.
struct DeclaredType {
  DataType element = DataType::Undefined;
  /// What it is instead of a tensor, such as "a sequence".
  llvm::StringRef otherKind;
  /// An axis is a number or a name, which may be empty.
  std::optional<std::vector<std::variant<int64_t, std::string>>> shape;
};

using ValueId = int32_t;
constexpr ValueId noValue = -1;

struct ValueRecord {
  enum class Kind : uint8_t { Computed, Input, Initializer, Constant };
  Kind kind = Kind::Computed;
  std::string name;
  StoredTensor data;
  DeclaredType declared;
  /// The tensors that PyTorch's newer exporter computed an initializer from, each in quotes.
  llvm::StringRef foldedFrom;
  TensorRole role;
  /// The value of a Constant node of the main graph.
  bool isConstantNode = false;
  /// The file lacks it, or has it as the result of a node.
  bool isAdded = false;
  /// The flag that a ModelEditor added it for.
  llvm::StringRef addedBy;
  /// An edit has put other tensors in its place, so the export needs none of its data.
  bool isReplaced = false;

  bool isStored() const { return kind == Kind::Initializer || kind == Kind::Constant; }
};

struct Graph;

/// A single number or text is a list of one.
struct AttributeRecord {
  enum class Kind : uint8_t { Other, Integers, Reals, Texts, Tensor, Graph };
  Kind kind = Kind::Other;
  llvm::StringRef name;
  std::vector<int64_t> integers;
  std::vector<float> reals;
  std::vector<llvm::StringRef> texts;
  const StoredTensor *tensor = nullptr;
  Graph *graph = nullptr;
  bool isSingle = false;
};

struct NodeRecord {
  std::string name;
  llvm::StringRef op;
  /// Empty for the standard domain.
  llvm::StringRef domain;
  int64_t opset = 0;
  llvm::SmallVector<ValueId, 4> inputs;
  llvm::SmallVector<ValueId, 2> outputs;
  std::vector<AttributeRecord> attributes;
  /// The dotted path of the PyTorch module that the node came from, if the export shows it.
  std::string modulePath;
  /// The call that PyTorch's newer exporter made the node from.
  llvm::StringRef fxNode;
  Marks marks;
  const onnx::NodeProto *origin = nullptr;
  /// Only the program has it. The export has one of the graph's `calls` instead.
  bool inFunction = false;
  /// It serves only an EmbeddingBag's loop, which is translated as a whole.
  bool isOfBags = false;

  ValueId input(size_t index) const { return index < inputs.size() ? inputs[index] : noValue; }
  ValueId output(size_t index) const { return index < outputs.size() ? outputs[index] : noValue; }
  const AttributeRecord *attribute(llvm::StringRef attributeName) const;
  /// The first number of an attribute, or 0.
  int64_t integer(llvm::StringRef attributeName) const;
  /// For messages, such as `node 'fc1' (Gemm)`.
  std::string label() const;
};

struct Graph {
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<ValueId> initializers;
  std::vector<NodeRecord> nodes;
  /// The nodes that only the export has: calls of functions, whose bodies are among the nodes, and
  /// what turns a classifier's results into maps and texts.
  std::vector<NodeRecord> calls;
};

struct Model {
  std::shared_ptr<const onnx::ModelProto> proto;
  Graph graph;
  std::deque<ValueRecord> values;
  std::deque<Graph> subgraphs;
  /// Every tensor that was read, by the address of its protobuf message.
  std::map<const void *, StoredTensor> tensors;
  /// Of the standard domain.
  int64_t opset = 0;
  /// The files that it was read from, external data included.
  std::vector<std::filesystem::path> files;
  bool isEdited = false;
  llvm::StringRef producer;
  /// The list of parameters and buffers that PyTorch's newer exporter leaves.
  llvm::StringRef torchSignature;
  /// The roles that gradc's own exports state.
  llvm::StringRef declaredRoles;
  Doubts doubts;
  /// What a classifier calls its classes, where the file has that: all numbers or all texts.
  std::vector<std::variant<int64_t, std::string>> classes;

  bool fromPyTorch() const { return producer == "pytorch"; }
};

Model readModel(const std::filesystem::path &path);
Model readModel(llvm::ArrayRef<std::byte> bytes);

/// Visits a graph and those within it.
void forEachGraph(Graph &graph, llvm::function_ref<void(Graph &)> visit);
/// Visits the nodes of a graph and of the graphs within them.
void forEachNode(Graph &graph, llvm::function_ref<void(NodeRecord &)> visit);
/// Puts each node after those that it reads, refusing a cycle, and drops those that no output
/// needs.
void sortAndPrune(Graph &graph);

inline std::string quote(const llvm::Twine &name) { return ("'" + name + "'").str(); }

} // namespace gradc::importer
