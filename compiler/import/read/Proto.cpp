#include "compiler/import/read/Proto.h"

#include "dialects/Error.h"

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>

using llvm::StringRef;
namespace pb = google::protobuf;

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

/// The text or message fields with this number in an encoded message.
llvm::SmallVector<StringRef> fieldsIn(StringRef encoded, int number) {
  using Wire = pb::internal::WireFormatLite;
  llvm::SmallVector<StringRef> fields;
  pb::io::CodedInputStream stream(encoded.bytes_begin(), static_cast<int>(encoded.size()));
  while (uint32_t tag = stream.ReadTag()) {
    int size = 0;
    if (tag == Wire::MakeTag(number, Wire::WIRETYPE_LENGTH_DELIMITED) &&
        stream.ReadVarintSizeAsInt(&size)) {
      fields.push_back(encoded.substr(stream.CurrentPosition(), size));
      stream.Skip(size);
    } else if (!Wire::SkipField(&stream, tag)) {
      break;
    }
  }
  return fields;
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

StringRef last(llvm::ArrayRef<StringRef> fields) { return fields.empty() ? "" : fields.back(); }

StringRef lookUp(llvm::ArrayRef<StringRef> entries, StringRef key) {
  for (StringRef entry : entries)
    if (last(fieldsIn(entry, 1)) == key)
      return last(fieldsIn(entry, 2));
  return "";
}

} // namespace

std::shared_ptr<const onnx::ModelProto> parseModel(llvm::ArrayRef<std::byte> bytes) {
  if (bytes.empty())
    throw Error("the file is empty");
  if (bytes.size() > INT32_MAX)
    throw Error("an ONNX file cannot pass 2 GB; save the model with external data");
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
  return {arena, model};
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
  std::string field;
  {
    pb::io::StringOutputStream sink(&field);
    pb::io::CodedOutputStream stream(&sink);
    pb::internal::WireFormatLite::WriteBytes(9, entry.SerializeAsString(), &stream);
  }
  node.MergeFromString(field);
}

StringRef metadataOf(const onnx::ValueInfoProto &info, StringRef key) {
  return lookUp(newerFields(info, 4), key);
}

StringRef metadataOf(const onnx::GraphProto &graph, StringRef key) {
  return lookUp(newerFields(graph, 16), key);
}

} // namespace gradc::importer
