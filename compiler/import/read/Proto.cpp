#include "compiler/import/read/Proto.h"

#include "dialects/Error.h"

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>
#include <llvm/ADT/STLExtras.h>

using llvm::StringRef;
namespace pb = google::protobuf;
using Wire = pb::internal::WireFormatLite;

namespace gradc::importer {
namespace {

/// Two bytes of a file can stand for a message of hundreds. Raw tensor data does not count.
constexpr uint64_t maxStructureBytes = uint64_t{1} << 30;

/// Ends early once the arena is full.
class BudgetedStream : public pb::io::ZeroCopyInputStream {
public:
  BudgetedStream(llvm::ArrayRef<std::byte> bytes, const pb::Arena &arena)
      : source(bytes.data(), static_cast<int>(bytes.size()), 1 << 18), arena(arena),
        // Numbers in the typed fields of tensors take room as their lists double.
        budget(maxStructureBytes + 4 * bytes.size()) {}

  bool exhausted() const { return arena.SpaceAllocated() > budget; }

  bool Next(const void **data, int *size) override {
    return !exhausted() && source.Next(data, size);
  }
  void BackUp(int count) override { source.BackUp(count); }
  bool Skip(int count) override { return source.Skip(count); }
  int64_t ByteCount() const override { return source.ByteCount(); }

private:
  pb::io::ArrayInputStream source;
  const pb::Arena &arena;
  uint64_t budget;
};

/// Visits the text or message fields with this number in an encoded message, up to any damage.
/// `start` is the place of a field's tag.
void forEachField(StringRef encoded, int number,
                  llvm::function_ref<void(size_t start, StringRef payload)> visit) {
  pb::io::CodedInputStream stream(encoded.bytes_begin(), static_cast<int>(encoded.size()));
  for (size_t start = 0; uint32_t tag = stream.ReadTag(); start = stream.CurrentPosition()) {
    int size = 0;
    if (tag != Wire::MakeTag(number, Wire::WIRETYPE_LENGTH_DELIMITED)) {
      if (!Wire::SkipField(&stream, tag))
        return;
    } else if (stream.ReadVarintSizeAsInt(&size) && stream.Skip(size)) {
      visit(start, encoded.substr(stream.CurrentPosition() - size, size));
    } else {
      return;
    }
  }
}

llvm::SmallVector<StringRef> fieldsIn(StringRef encoded, int number) {
  llvm::SmallVector<StringRef> fields;
  forEachField(encoded, number, [&](size_t, StringRef payload) { fields.push_back(payload); });
  return fields;
}

std::string encodeField(int number, const std::string &payload) {
  std::string field;
  {
    pb::io::StringOutputStream sink(&field);
    pb::io::CodedOutputStream stream(&sink);
    Wire::WriteBytes(number, payload, &stream);
  }
  return field;
}

/// A copy of a message in which the fields with this number have other contents.
std::string rewritten(StringRef encoded, int number,
                      llvm::function_ref<std::string(StringRef)> change) {
  std::string copy;
  size_t done = 0;
  forEachField(encoded, number, [&](size_t start, StringRef payload) {
    copy += encoded.slice(done, start);
    copy += encodeField(number, change(payload));
    done = payload.end() - encoded.begin();
  });
  return copy += encoded.drop_front(done);
}

/// The parser would copy the raw data of each tensor. `left` gets what this takes out of each of
/// the main graph's initializers, or nothing.
std::string withoutLargeData(StringRef model, std::vector<StringRef> &left) {
  constexpr size_t maxCopiedBytes = 1 << 14;
  return rewritten(model, onnx::ModelProto::kGraphFieldNumber, [&](StringRef graph) {
    return rewritten(graph, onnx::GraphProto::kInitializerFieldNumber, [&](StringRef tensor) {
      left.emplace_back();
      return rewritten(tensor, onnx::TensorProto::kRawDataFieldNumber, [&](StringRef data) {
        left.back() = data.size() > maxCopiedBytes ? data : "";
        return left.back().empty() ? data.str() : "";
      });
    });
  });
}

/// The classes keep the fields that they do not know: encoded if built for the lite runtime.
template <typename Message>
llvm::SmallVector<StringRef> newerFields(const Message &message, int number) {
  const auto &unknown = message.unknown_fields();
  if constexpr (std::is_convertible_v<decltype(unknown), StringRef>) {
    return fieldsIn(unknown, number);
  } else {
    llvm::SmallVector<StringRef> fields;
    for (int i = 0; i < unknown.field_count(); ++i) {
      const auto &field = unknown.field(i);
      if (field.number() == number && field.type() == field.TYPE_LENGTH_DELIMITED)
        fields.push_back(field.length_delimited());
    }
    return fields;
  }
}

llvm::ArrayRef<std::byte> asBytes(StringRef text) {
  return {reinterpret_cast<const std::byte *>(text.data()), text.size()};
}

StringRef last(llvm::ArrayRef<StringRef> fields) { return fields.empty() ? "" : fields.back(); }

StringRef lookUp(llvm::ArrayRef<StringRef> entries, StringRef key) {
  for (StringRef entry : entries)
    if (last(fieldsIn(entry, 1)) == key)
      return last(fieldsIn(entry, 2));
  return "";
}

} // namespace

ParsedModel parseModel(llvm::ArrayRef<std::byte> bytes, bool mayLeaveData) {
  if (bytes.empty())
    throw Error("the file is empty");
  if (bytes.size() > INT32_MAX)
    throw Error("an ONNX file cannot pass 2 GB; save the model with external data");
  std::vector<StringRef> left;
  std::string rest;
  if (mayLeaveData) {
    rest = withoutLargeData({reinterpret_cast<const char *>(bytes.data()), bytes.size()}, left);
    bytes = asBytes(rest);
  }
  auto arena = std::make_shared<pb::Arena>();
  auto *model = pb::Arena::CreateMessage<onnx::ModelProto>(arena.get());
  BudgetedStream stream(bytes, *arena);
  bool parsed = model->ParseFromZeroCopyStream(&stream);
  if (stream.exhausted())
    throw Error("the model's structure passes the limit of 1 GiB in memory");
  if (!parsed)
    throw Error("this is not an ONNX model, or it is cut short, damaged or nested too deeply");
  if (!model->has_graph())
    throw Error("this is not an ONNX model, or it is cut short: it has no graph");
  ParsedModel result{{arena, model}};
  for (auto [tensor, data] : llvm::zip(model->graph().initializer(), left))
    if (!data.empty())
      result.leftInFile[&tensor] = asBytes(data);
  return result;
}

StringRef overloadOf(const onnx::NodeProto &node) { return last(newerFields(node, 8)); }
StringRef overloadOf(const onnx::FunctionProto &function) {
  return last(newerFields(function, 13));
}

std::vector<onnx::AttributeProto> defaultAttributesOf(const onnx::FunctionProto &function) {
  constexpr size_t maxDefaultBytes = 1 << 20;
  std::vector<onnx::AttributeProto> attributes;
  size_t total = 0;
  for (StringRef encoded : newerFields(function, 11)) {
    total += encoded.size() + sizeof(onnx::AttributeProto);
    if (total > maxDefaultBytes ||
        !attributes.emplace_back().ParseFromArray(encoded.data(), static_cast<int>(encoded.size())))
      throw Error("the default attributes of function '" + function.name() +
                  "' are damaged or pass the limit of 1 MiB");
  }
  return attributes;
}

StringRef metadataOf(const onnx::NodeProto &node, StringRef key) {
  return lookUp(newerFields(node, 9), key);
}

void addMetadata(onnx::NodeProto &node, StringRef key, StringRef value) {
  onnx::StringStringEntryProto entry;
  entry.set_key(key.str());
  entry.set_value(value.str());
  node.MergeFromString(encodeField(9, entry.SerializeAsString()));
}

StringRef metadataOf(const onnx::ValueInfoProto &info, StringRef key) {
  return lookUp(newerFields(info, 4), key);
}

StringRef metadataOf(const onnx::GraphProto &graph, StringRef key) {
  return lookUp(newerFields(graph, 16), key);
}

} // namespace gradc::importer
