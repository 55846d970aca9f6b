// From the protobuf to a Model.
#include "compiler/import/read/Proto.h"
#include "compiler/import/read/TensorReader.h"
#include "compiler/import/roles/Declared.h"

#include <llvm/ADT/ScopeExit.h>

#include <span>

using namespace mlir;
namespace fs = std::filesystem;

namespace gradc::importer {
namespace {

constexpr int maxNesting = 32;
/// These count what functions expand to.
constexpr int64_t maxNodes = 500'000;
constexpr int64_t maxReferences = 8 * maxNodes;
constexpr int maxOperands = 1 << 16;
constexpr size_t maxNameBytes = 4096;
constexpr size_t maxNodeNameBytes = 256;

using Opsets = llvm::StringMap<int64_t>;
using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

struct Scope;

/// An attribute, and the scope whose names any graph in it uses.
struct BoundAttribute {
  const onnx::AttributeProto *proto = nullptr;
  const Scope *scope = nullptr;
};

/// What a graph or function body can refer to.
struct Scope {
  const Scope *parent = nullptr;
  const Opsets *opsets = nullptr;
  /// The attributes of the enclosing function call, if there is one.
  const DenseMap<StringRef, BoundAttribute> *arguments = nullptr;
  std::string namePrefix;
  DenseMap<StringRef, ValueId> names = DenseMap<StringRef, ValueId>();
};

struct Function {
  const onnx::FunctionProto *proto;
  Opsets opsets;
  std::vector<onnx::AttributeProto> defaults;
  bool active = false;
};

StringRef canonicalDomain(StringRef domain) { return domain == "ai.onnx" ? "" : domain; }

template <typename Message>
Opsets opsetsOf(const Message &message) {
  Opsets opsets;
  for (const auto &opset : message.opset_import())
    opsets[canonicalDomain(opset.domain())] = opset.version();
  return opsets;
}

DeclaredType declaredType(const onnx::TypeProto &type) {
  DeclaredType declared;
  if (type.has_sequence_type())
    declared.otherKind = "a sequence";
  else if (type.has_optional_type())
    declared.otherKind = "an optional";
  else if (!type.has_tensor_type() && type.value_case() != onnx::TypeProto::VALUE_NOT_SET)
    declared.otherKind = "a map, a sparse tensor or an opaque value";
  declared.element = static_cast<DataType>(type.tensor_type().elem_type());
  if (!type.tensor_type().has_shape())
    return declared;
  declared.shape.emplace();
  for (const auto &axis : type.tensor_type().shape().dim()) {
    // Some converters write -1 or "?" for an axis without a name.
    if (axis.has_dim_value() && axis.dim_value() != -1)
      declared.shape->emplace_back(axis.dim_value());
    else
      declared.shape->emplace_back(axis.dim_param() == "?" ? "" : axis.dim_param());
  }
  return declared;
}

/// From `['', 'a', 'a.b', 'linear']` in the metadata, or a name such as `/a/a.0/b/Gemm`.
std::string modulePathOf(const onnx::NodeProto &node) {
  SmallVector<StringRef> parts;
  metadataOf(node, "pkg.torch.onnx.name_scopes").take_back(maxNameBytes).split(parts, ", ");
  if (parts.size() > 1)
    return parts[parts.size() - 2].trim("['").take_front(maxNodeNameBytes).str();
  StringRef name = node.name();
  if (!name.starts_with("/") || name.size() > maxNodeNameBytes)
    return "";
  parts.clear();
  name.rsplit('/').first.split(parts, '/', -1, /*KeepEmpty=*/false);
  SmallVector<StringRef> path;
  for (StringRef part : parts) {
    // A numbered child repeats the name of its container.
    if (!path.empty() && part.starts_with((path.back() + ".").str()))
      path.pop_back();
    path.push_back(part);
  }
  return llvm::join(path, ".");
}

class ModelReader {
public:
  ModelReader(const SharedBytes &file, const std::optional<fs::path> &path)
      : ModelReader(parseModel(file.data, /*mayLeaveData=*/file.isMapped), file, path) {}

  Model read() {
    const onnx::ModelProto &proto = *model.proto;
    if (opsets.empty())
      throw Error("the model imports no opset; it may be cut short");
    if (proto.graph().output().empty())
      throw Error("the model has no outputs");
    // Attributes point into the functions' defaults, so those live as long as the model.
    auto kept =
        std::make_shared<std::pair<decltype(model.proto), Functions>>(model.proto, Functions());
    model.proto = {kept, &proto};
    functions = &kept->second;
    for (const onnx::FunctionProto &function : proto.functions()) {
      spend(function.unknown_fields().empty() ? 1 : 64);
      Function &entry =
          (*functions)[{canonicalDomain(function.domain()), function.name(), overloadOf(function)}];
      entry = {&function, opsetsOf(function), defaultAttributesOf(function)};
      spend(std::ssize(entry.defaults));
    }
    model.opset = opsets.lookup("");
    model.producer = proto.producer_name();
    for (const onnx::StringStringEntryProto &entry : proto.metadata_props())
      if (entry.key() == rolesKey)
        model.declaredRoles = entry.value();
    model.torchSignature =
        metadataOf(proto.graph(), "pkg.torch.export.ExportedProgram.graph_signature");
    readGraph(proto.graph(), {.opsets = &opsets}, model.graph);
    model.files = std::move(tensors.externalPaths);
    return std::move(model);
  }

private:
  using Functions = std::map<std::tuple<StringRef, StringRef, StringRef>, Function>;

  ModelReader(const ParsedModel &parsed, const SharedBytes &file,
              const std::optional<fs::path> &path)
      : model{parsed.proto}, tensors(model.proto, path), opsets(opsetsOf(*model.proto)) {
    for (auto [tensor, data] : parsed.leftInFile)
      tensors.leftInFile[tensor] = {data, file.owner, file.isMapped};
  }

  void spend(int64_t count) {
    references += count;
    if (nodes > maxNodes || references > maxReferences)
      throw Error(llvm::formatv("the model passes the limit of {0} nodes or {1} references, with "
                                "its functions inlined",
                                maxNodes, maxReferences));
  }

  auto nest() {
    if (++depth > maxNesting)
      throw Error(llvm::formatv("graphs and functions are nested more than {0} deep", maxNesting));
    return llvm::scope_exit([this] { --depth; });
  }

  ValueRecord &define(Scope &scope, StringRef name) {
    if (name.empty() || name.size() > maxNameBytes || name.contains('\0'))
      throw Error(llvm::formatv("a tensor's name is empty, holds a zero byte or passes the limit "
                                "of {0} bytes",
                                maxNameBytes));
    spend(1 + std::ssize(name) / 64);
    if (!scope.names.try_emplace(name, static_cast<ValueId>(model.values.size())).second)
      throw Error("the tensor " + quote(name) + " is defined twice");
    return model.values.emplace_back(ValueRecord{.name = name.str()});
  }

  ValueId resolve(const Scope &innermost, StringRef name, const Twine &user) {
    spend(1 + std::ssize(name) / 64);
    if (name.empty())
      return noValue;
    for (const Scope *scope = &innermost; scope; scope = scope->parent)
      if (auto found = scope->names.find(name); found != scope->names.end())
        return found->second;
    throw Error((user + " needs the tensor " + quote(name) + ", which nothing defines").str());
  }

  /// A function may be inlined many times, and its tensors are decoded once.
  template <typename Proto>
  const StoredTensor &tensorOf(const Proto &proto) {
    if (!model.tensors.contains(&proto))
      model.tensors[&proto] = tensors.read(proto);
    return model.tensors[&proto];
  }

  void readGraph(const onnx::GraphProto &proto, const Scope &outer, Graph &graph) {
    auto nesting = nest();
    Scope scope{&outer, outer.opsets, outer.arguments, outer.namePrefix};
    for (const onnx::TensorProto &tensor : proto.initializer()) {
      graph.initializers.push_back(static_cast<ValueId>(model.values.size()));
      ValueRecord &value = define(scope, tensor.name());
      value.kind = outer.arguments ? ValueRecord::Kind::Constant : ValueRecord::Kind::Initializer;
      value.data = tensorOf(tensor);
    }
    for (const onnx::SparseTensorProto &tensor : proto.sparse_initializer()) {
      ValueRecord &value = define(scope, tensor.values().name());
      value.kind = ValueRecord::Kind::Constant;
      value.data = tensorOf(tensor);
    }
    if (depth == 1)
      for (const onnx::ValueInfoProto &info : proto.value_info())
        if (auto found = scope.names.find(info.name()); found != scope.names.end())
          model.values[found->second].foldedFrom =
              metadataOf(info, "pkg.onnxscript.optimizer.folded_from");
    auto firstInput = static_cast<ValueId>(model.values.size());
    for (const onnx::ValueInfoProto &input : proto.input()) {
      spend(1 + input.type().tensor_type().shape().dim_size());
      // Older models list their initializers among the inputs.
      if (scope.names.lookup_or(input.name(), firstInput) < firstInput)
        continue;
      graph.inputs.push_back(static_cast<ValueId>(model.values.size()));
      ValueRecord &value = define(scope, input.name());
      value.kind = ValueRecord::Kind::Input;
      if (depth == 1)
        value.declared = declaredType(input.type());
    }
    readNodes(proto.node(), scope, graph);
    for (const onnx::ValueInfoProto &info : proto.value_info()) {
      spend(1 + info.type().tensor_type().shape().dim_size());
      if (auto found = scope.names.find(info.name());
          found != scope.names.end() &&
          model.values[found->second].kind == ValueRecord::Kind::Computed)
        model.values[found->second].declared = declaredType(info.type());
    }
    for (const onnx::ValueInfoProto &output : proto.output()) {
      if (output.name().empty())
        throw Error("an output has no name");
      graph.outputs.push_back(resolve(scope, output.name(), "the list of outputs"));
      ValueRecord &value = model.values[graph.outputs.back()];
      if (depth == 1 && value.kind != ValueRecord::Kind::Input)
        value.declared = declaredType(output.type());
    }
    sortAndPrune(graph);
  }

  void readNodes(const Nodes &protos, Scope &scope, Graph &graph) {
    nodes += protos.size();
    spend(0);
    for (const onnx::NodeProto &proto : protos)
      for (const std::string &output : proto.output())
        if (!output.empty())
          define(scope, output);
    for (auto [index, proto] : llvm::enumerate(protos))
      readNode(proto, index, scope, graph);
  }

  void readNode(const onnx::NodeProto &proto, size_t index, const Scope &scope, Graph &graph) {
    if (proto.op_type().size() + proto.domain().size() > maxNameBytes)
      throw Error(llvm::formatv("an op's name passes the limit of {0} bytes", maxNameBytes));
    NodeRecord node{.op = proto.op_type(), .domain = canonicalDomain(proto.domain())};
    std::string own = proto.name().empty()
                          ? (node.op + "#" + Twine(index)).str()
                          : StringRef(proto.name()).take_back(maxNodeNameBytes).str();
    node.name = StringRef(scope.namePrefix + own).take_back(maxNodeNameBytes).str();
    node.opset = scope.opsets->contains(node.domain) ? scope.opsets->lookup(node.domain)
                                                     : opsets.lookup(node.domain);
    node.origin = &proto;
    node.marks = readMarks(proto);
    node.inFunction = scope.arguments != nullptr;
    if (!node.inFunction) {
      node.modulePath = modulePathOf(proto);
      node.fxNode = metadataOf(proto, "pkg.torch.onnx.fx_node");
    }
    std::string label = node.label();
    if (proto.input_size() + proto.output_size() > maxOperands)
      throw Error(
          llvm::formatv("{0}: it passes the limit of {1} inputs and outputs", label, maxOperands));
    for (const std::string &input : proto.input())
      node.inputs.push_back(resolve(scope, input, label));
    for (const std::string &output : proto.output())
      node.outputs.push_back(resolve(scope, output, label));

    SmallVector<std::pair<StringRef, BoundAttribute>> attributes;
    for (const onnx::AttributeProto &attribute : proto.attribute()) {
      spend(1 + std::ssize(attribute.name()) / 64 + std::ssize(attribute.ref_attr_name()) / 64);
      BoundAttribute bound{&attribute, &scope};
      if (!attribute.ref_attr_name().empty())
        bound =
            scope.arguments ? scope.arguments->lookup(attribute.ref_attr_name()) : BoundAttribute();
      if (bound.proto)
        attributes.emplace_back(attribute.name(), bound);
    }

    auto function = functions->find({node.domain, node.op, overloadOf(proto)});
    if (function != functions->end())
      return inlineCall(node, attributes, function->second, graph);
    for (auto [name, bound] : attributes)
      node.attributes.push_back(readAttribute(name, bound));
    if (node.domain.empty() && node.op == "Constant")
      return readConstant(node);
    graph.nodes.push_back(std::move(node));
  }

  AttributeRecord readAttribute(StringRef name, BoundAttribute bound) {
    using Kind = AttributeRecord::Kind;
    using Proto = onnx::AttributeProto;
    const Proto &proto = *bound.proto;
    AttributeRecord attribute{.name = name};
    if (proto.has_g()) {
      attribute.kind = Kind::Graph;
      attribute.graph = &model.subgraphs.emplace_back();
      readGraph(proto.g(), *bound.scope, *attribute.graph);
    } else if (proto.has_t() || proto.has_sparse_tensor()) {
      attribute.kind = Kind::Tensor;
      attribute.tensor = proto.has_t() ? &tensorOf(proto.t()) : &tensorOf(proto.sparse_tensor());
    } else if (proto.type() == Proto::INT || proto.has_i()) {
      attribute.kind = Kind::Integers;
      attribute.integers = {proto.i()};
      attribute.isSingle = true;
    } else if (proto.type() == Proto::INTS || proto.ints_size() > 0) {
      attribute.kind = Kind::Integers;
      attribute.integers.assign(proto.ints().begin(), proto.ints().end());
    } else if (proto.type() == Proto::FLOAT || proto.has_f()) {
      attribute.kind = Kind::Reals;
      attribute.reals = {proto.f()};
      attribute.isSingle = true;
    } else if (proto.type() == Proto::FLOATS || proto.floats_size() > 0) {
      attribute.kind = Kind::Reals;
      attribute.reals.assign(proto.floats().begin(), proto.floats().end());
    } else if (proto.type() == Proto::STRING || proto.has_s()) {
      attribute.kind = Kind::Texts;
      attribute.texts = {proto.s()};
      attribute.isSingle = true;
    } else if (proto.type() == Proto::STRINGS || proto.strings_size() > 0) {
      attribute.kind = Kind::Texts;
      attribute.texts.assign(proto.strings().begin(), proto.strings().end());
    }
    spend((std::ssize(attribute.integers) + std::ssize(attribute.reals)) / 16 +
          std::ssize(attribute.texts));
    return attribute;
  }

  void readConstant(const NodeRecord &node) {
    if (node.attributes.size() != 1 || node.outputs.size() != 1 || node.outputs[0] == noValue)
      throw Error(node.label() + ": it needs one value and one output");
    const AttributeRecord &attribute = node.attributes.front();
    ValueRecord &value = model.values[node.outputs[0]];
    value.kind = ValueRecord::Kind::Constant;
    value.isConstantNode = depth == 1;
    auto store = [&](DataType type, const auto &numbers) {
      auto bytes = std::as_bytes(std::span(numbers));
      value.data = {type, {}, ownBytes({bytes.begin(), bytes.end()})};
      if (attribute.name.ends_with("s") || numbers.size() != 1)
        value.data.shape = {std::ssize(numbers)};
    };
    if (attribute.tensor)
      value.data = *attribute.tensor;
    else if (attribute.kind == AttributeRecord::Kind::Integers)
      store(DataType::Int64, attribute.integers);
    else if (attribute.kind == AttributeRecord::Kind::Reals)
      store(DataType::Float32, attribute.reals);
    else if (attribute.kind == AttributeRecord::Kind::Texts)
      value.data.type = static_cast<DataType>(onnx::TensorProto::STRING);
  }

  void inlineCall(const NodeRecord &call, ArrayRef<std::pair<StringRef, BoundAttribute>> attributes,
                  Function &function, Graph &graph) {
    const onnx::FunctionProto &proto = *function.proto;
    if (std::exchange(function.active, true))
      throw Error("the function " + quote(proto.name()) + " calls itself");
    if (std::ssize(call.inputs) > proto.input_size() ||
        std::ssize(call.outputs) > proto.output_size())
      throw Error(call.label() + ": it has more inputs or outputs than its function");
    if (!call.inFunction)
      graph.calls.push_back(call);
    auto nesting = nest();
    DenseMap<StringRef, BoundAttribute> arguments(attributes.begin(), attributes.end());
    Scope scope{nullptr, &function.opsets, &arguments, call.name + "/"};
    spend(proto.input_size() + std::ssize(function.defaults));
    for (const onnx::AttributeProto &fallback : function.defaults)
      arguments.try_emplace(fallback.name(), BoundAttribute{&fallback, &scope});
    for (auto [index, name] : llvm::enumerate(proto.input()))
      scope.names[name] = call.input(index);

    size_t first = graph.nodes.size();
    readNodes(proto.node(), scope, graph);
    for (NodeRecord &node : llvm::drop_begin(graph.nodes, first))
      node.modulePath = call.modulePath;
    for (auto [output, name] : llvm::zip(call.outputs, proto.output()))
      graph.nodes.push_back({.name = call.name,
                             .op = "Identity",
                             .opset = newestOpset,
                             .inputs = {resolve(scope, name, call.label())},
                             .outputs = {output},
                             .inFunction = true});
    nodes += std::ssize(call.outputs);
    function.active = false;
  }

  Model model;
  TensorReader tensors;
  Opsets opsets;
  Functions *functions = nullptr;
  int depth = 0;
  int64_t nodes = 0;
  int64_t references = 0;
};

} // namespace

Model readModel(const fs::path &path) {
  Model model = ModelReader(mapFile(path), path).read();
  model.files.insert(model.files.begin(), path);
  return model;
}

Model readModel(ArrayRef<std::byte> bytes) { return ModelReader({bytes}, std::nullopt).read(); }

} // namespace gradc::importer
