#include "runtime/export/Export.h"

#include "runtime/export/Adapters.h"
#include "runtime/export/OnnxFields.h"
#include "runtime/export/Prune.h"
#include "runtime/platform/Paths.h"

#include <algorithm>

namespace gradc::rt {
namespace {

using namespace field;

constexpr std::string_view versionKey = "gradc.export_template";
constexpr std::string_view adapterKey = "gradc.adapter";
constexpr size_t maxProtobufBytes = INT32_MAX;
/// Smaller tensors stay inside, because shape inference reads no external data.
constexpr size_t minExternalBytes = 1024;
constexpr size_t externalAlignment = 4096; // So that a reader can map them.

/// By the names of their weights.
using Adapters = std::map<std::string_view, Adapter>;

struct Weight {
  size_t bytes() const { return elementCount(stored.shape) * elementBytes(type); }

  StoredTensor stored;
  /// In the model, where it may be narrower than it is stored.
  gradc_type type;
  const Adapter *adapter = nullptr;
};

/// Whether a parameter is the bytes of an initializer of ONNX's 4-bit or 2-bit integers.
bool holdsPacked(const StoredTensor &stored, const std::vector<int64_t> &declared, Shape shape) {
  constexpr int64_t uint4 = 21, int4 = 22, uint2 = 25, int2 = 26;
  const int64_t type = declared.size() == 1 ? declared.front() : 0;
  const size_t perByte =
      type == uint4 || type == int4 ? 2 : (type == uint2 || type == int2 ? 4 : 0);
  return perByte != 0 && stored.type == GRADC_UINT8 && checkedBytes(stored.type, shape) &&
         elementCount(stored.shape) == (elementCount(shape) + perByte - 1) / perByte;
}

/// The type that a parameter is written in, if it can fill an initializer of these ONNX types and
/// this shape.
std::optional<gradc_type> exportedType(const StoredTensor &stored,
                                       const std::vector<int64_t> &declared, Shape shape) {
  if (holdsPacked(stored, declared, shape))
    return stored.type;
  for (const gradc_type type : {stored.type, GRADC_FLOAT16, GRADC_BFLOAT16})
    if ((type == stored.type || stored.type == GRADC_FLOAT32) &&
        declared == std::vector<int64_t>{spelling(type).onnx} &&
        std::ranges::equal(shape, stored.shape))
      return type;
  return std::nullopt;
}

void writePlain(const Weight &weight, Sink &sink) {
  std::vector<std::byte> rounded;
  weight.stored.read([&](size_t, Bytes part) {
    if (weight.type == weight.stored.type)
      return sink.append(part);
    const size_t count = part.size() / elementBytes(weight.stored.type);
    rounded.resize(count * elementBytes(weight.type));
    convertFloats(weight.type, rounded.data(), weight.stored.type, part.data(), count);
    sink.append(Bytes(rounded));
  });
}

/// A file to be written, whose weights stay where they are until then.
class Pieces {
public:
  void add(std::string_view text) {
    if (pieces.empty() || pieces.back().weight)
      pieces.emplace_back();
    pieces.back().text += text;
    bytes += text.size();
  }

  void add(const Weight &weight) {
    add("");
    pieces.back().weight.emplace(weight);
    bytes += weight.bytes();
  }

  size_t size() const { return bytes; }

  void write(const State &state, Sink &sink) const {
    for (const auto &[text, weight] : pieces) {
      sink.append(text);
      if (weight && weight->adapter != nullptr)
        writeMerged(state, *weight->adapter, weight->stored, weight->type, sink);
      else if (weight)
        writePlain(*weight, sink);
    }
  }

private:
  struct Piece {
    std::string text;
    std::optional<Weight> weight;
  };

  std::vector<Piece> pieces;
  size_t bytes = 0;
};

bool holdsData(const Field &field) {
  constexpr std::array numbers{TensorFloats, TensorInt32s,  TensorStrings, TensorInt64s,
                               TensorRaw,    TensorDoubles, TensorUint64s, TensorExternal};
  return std::ranges::find(numbers, field.number) != numbers.end();
}

class GraphWriter {
public:
  /// With a `dataFile`, large parameters go there.
  GraphWriter(const State &state, const Source &source, std::span<const Field> fields,
              const Adapters &adapters, std::string dataFile)
      : state(state), source(source), adapters(adapters), dataFile(std::move(dataFile)) {
    for (const Field &field : fields) {
      if (field.number == GraphOutput)
        graph.add(encodeText(GraphOutput, asText(field.payload)));
      else if (field.number != GraphInitializer || !fillInitializer(field.payload))
        graph.add(asText(field.encoded));
    }
  }

  Pieces graph;
  Pieces external;

private:
  /// Returns false for an initializer that is complete already.
  bool fillInitializer(Bytes encoded) {
    const Message tensor(source, encoded);
    const std::vector<int64_t> shape = tensor.integers(TensorDims);
    if (std::ranges::any_of(tensor.fields, holdsData) || elementCount(shape) == 0)
      return false;

    const std::string_view name = tensor.text(TensorName);
    const auto index = state.program.find(GRADC_PARAMETER, name);
    const auto type =
        index ? exportedType(state.parameter(*index), tensor.integers(TensorType), shape)
              : std::nullopt;
    if (!index || !type)
      fail(GRADC_INVALID_FILE, source.name(), " belongs to another model than '",
           state.program->name, "', which has no parameter '", name, "' of its type and shape ",
           shape);
    state.requireWeight(*index);

    Weight weight{state.parameter(*index), *type};
    if (const auto found = adapters.find(name); found != adapters.end()) {
      weight.adapter = &found->second;
      requireFit(state, source, found->second, weight.stored);
    }
    const size_t bytes = weight.bytes();
    std::string head(asText(encoded));
    if (!dataFile.empty() && bytes >= minExternalBytes) {
      graph.add(encodeText(GraphInitializer, head + moveOut(weight)));
    } else {
      head += encodePrefix(TensorRaw, bytes);
      graph.add(encodePrefix(GraphInitializer, head.size() + bytes) + head);
      graph.add(weight);
    }
    return true;
  }

  /// Returns the fields that say where the tensor went.
  std::string moveOut(const Weight &weight) {
    external.add(std::string(-external.size() % externalAlignment, '\0'));
    const auto entry = [](std::string_view key, const auto &value) {
      return encodeText(TensorExternal,
                        encodeText(PairKey, key) + encodeText(PairValue, concat(value)));
    };
    std::string fields = entry("location", dataFile) + entry("offset", external.size()) +
                         entry("length", weight.bytes()) + encodeInteger(TensorLocation, 1);
    external.add(weight);
    return fields;
  }

  const State &state;
  const Source &source;
  const Adapters &adapters;
  std::string dataFile;
};

/// The model's fields other than its graph, its adapters and the template's version, which is
/// checked.
std::string restOfModel(const Message &model, const Source &source, Adapters &adapters) {
  std::string rest;
  std::string_view version;
  for (const Field &field : model.fields) {
    const auto text = [&](uint64_t number) {
      return field.number == ModelMetadata ? model.nested(field.payload).text(number) : "";
    };
    if (text(PairKey) == versionKey) {
      version = text(PairValue);
    } else if (text(PairKey) == adapterKey) {
      const Adapter adapter(source, text(PairValue));
      adapters.emplace(adapter.weight, adapter);
    } else if (field.number != ModelGraph) {
      rest += asText(field.encoded);
    }
  }
  if (version.empty() || model.all(ModelGraph).size() != 1)
    fail(GRADC_INVALID_FILE, source.name(),
         " is not an export template: use the NAME.export that "
         "'gradc compile' wrote");
  if (version != "1" && version != "2" && version != "3")
    fail(GRADC_INVALID_FILE, source.name(), " is an export template of version ", version,
         ", and this runtime reads versions 1 to 3");
  return rest;
}

} // namespace

void exportOnnx(const State &state, const Source &source, const std::string &path,
                const gradc_export_options &options) {
  const Message model(source, source.bytes());
  Adapters adapters;
  const std::string rest = restOfModel(model, source, adapters);
  const Message graph = model.nested(model.all(ModelGraph).front());
  const std::vector<Field> fields =
      options.output_count == 0 ? graph.fields
                                : pruneGraph(graph, {options.outputs, options.output_count});

  std::optional<GraphWriter> writer(std::in_place, state, source, fields, adapters, "");
  const auto head = [&] { return rest + encodePrefix(ModelGraph, writer->graph.size()); };
  const auto fits = [&] { return head().size() + writer->graph.size() <= maxProtobufBytes; };
  if (options.external_data != 0 || !fits())
    writer.emplace(state, source, fields, adapters, textOf(pathOf(path).filename()) + ".data");
  if (!fits())
    fail(GRADC_INVALID_ARGUMENT, "the model is over 2 GB even without its parameters");

  AtomicFile file(path);
  file.append(head());
  writer->graph.write(state, file);
  if (writer->external.size() != 0) {
    AtomicFile data(path + ".data");
    writer->external.write(state, data);
    file.flush();
    data.commit();
  }
  file.commit();
}

} // namespace gradc::rt
