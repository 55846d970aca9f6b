#include "train/data/Table.h"
#include "train/weights/Exporting.h"
#include "train/weights/Recovery.h"

#include <nlohmann/json.hpp>
#include <set>

namespace gradc::train {
namespace {

using data::Buffer;

Buffer asFloats(const Buffer &values) {
  return data::Array{.type = values.type, .shape = values.shape, .data = values.bytes}.toBuffer(
      GRADC_FLOAT32);
}

std::span<float> floatsOf(Buffer &values) {
  return {reinterpret_cast<float *>(values.bytes.data()), values.bytes.size() / sizeof(float)};
}

class StateDict {
public:
  StateDict(const Trainer &trainer, const Model &model, const WeightsRequest &request)
      : weights(trainer, model, request), origin(model.manifest().at("origin")) {
    if (!request.base.empty())
      base = data::readTensorFile(data::mapFile(request.base));
    std::set<std::string> merged;
    for (const Json &adapter : origin.at("adapters"))
      merged.insert({adapter.at("a").get<std::string>(), adapter.at("b").get<std::string>()});
    for (const AuthorsTensor &tensor : weights.tensors) {
      if (tensor.adaptedModule().empty())
        add(tensor);
      else if (!merged.contains(tensor.parameter))
        refuse("the adapter of '", tensor.adaptedModule(),
               "' cannot be merged into a tied or "
               "quantised weight: export with --format peft");
    }
    if (!folded.empty())
      refuseFolded(folded, mayHelpToGiveBase && base.empty());
    for (const auto &[name, values] : recovered)
      file.add({name, values.type, values.shape}, [&values] { return values; });
    if (!base.empty() &&
        std::ranges::none_of(base, [&](const auto &own) { return file.has(own.first); }))
      refuse("'", request.base,
             "' has none of the model's weights: give the file that it was "
             "exported from, and --strip-prefix if the names here have a wrapper's before them");
    for (const Json &name : origin.at("lost"))
      addIfTied(weights.stripped(name));
    for (const auto &[name, open] : base)
      if (const data::Array array = open(); !file.has(name))
        file.add({name, array.type, array.shape}, [array] { return array.toBuffer(array.type); });
  }

  /// The author's parameters that the file does not have.
  std::vector<std::string> missing() const {
    std::set<std::string> names(leftOut);
    for (const char *key : {"lost", "quantized"})
      for (const Json &name : origin.value(key, Json::array()))
        names.insert(weights.stripped(name));
    std::erase_if(names, [&](const std::string &name) { return file.has(name); });
    return {names.begin(), names.end()};
  }

  WeightsFile file;

private:
  Buffer withAdapter(const AuthorsTensor &tensor) const {
    const Json &adapter = origin.at("adapters").at(tensor.parameter);
    const auto matrix = [&](const char *key) {
      return asFloats(weights.present(weights.named(adapter.at(key))));
    };
    // The sum is [rows, columns], and so `left` is [rows, rank].
    const bool isTurned = adapter.at("inputs_first");
    Buffer left = isTurned ? transposed(matrix("a")) : matrix("b");
    Buffer right = isTurned ? transposed(matrix("b")) : matrix("a");
    Buffer sum = asFloats(weights.present(tensor));
    const float scale = adapter.at("scale");
    const size_t rank = right.shape[0], columns = right.shape[1];
    for (size_t at = 0; const float factor : floatsOf(left)) {
      const std::span row = floatsOf(sum).subspan(at / rank * columns, columns);
      for (const float *term = &floatsOf(right)[at++ % rank * columns]; float &value : row)
        value += scale * factor * *term++;
    }
    return sum;
  }

  /// An export lists a tied tensor under each name and uses one, and the author's file may have
  /// just the other.
  void addIfTied(const std::string &name) {
    if (!base.contains(name) || file.has(name))
      return;
    const data::Array original = base.at(name)();
    for (const AuthorsTensor &tensor : weights.tensors)
      if (tensor.isWhole() && !tensor.isNew && tensor.shape == original.shape &&
          !tensor.names.front().isTransposed && !base.contains(tensor.names.front().name) &&
          weights.first(tensor).bytes == original.toBuffer(tensor.type).bytes)
        file.add({name, tensor.type, tensor.shape},
                 [this, &tensor] { return weights.present(tensor); });
  }

  void add(const AuthorsTensor &tensor) {
    const bool isAdapted = origin.at("adapters").contains(tensor.parameter);
    const auto make = [this, &tensor, isAdapted] {
      return isAdapted ? withAdapter(tensor) : weights.present(tensor);
    };
    if (tensor.isWhole())
      return file.addUnder(tensor.names, isAdapted ? GRADC_FLOAT32 : tensor.type, tensor.shape,
                           make);
    const std::string name = tensor.names.empty() ? "" : tensor.names.front().name;
    if (!isAdapted && !weights.hasChanged(tensor)) {
      if (!name.empty())
        leftOut.insert(name);
      return;
    }
    if (const auto found = base.find(name); !name.empty() && found != base.end()) {
      const Buffer original = found->second().toBuffer(GRADC_FLOAT32);
      Buffer &into = recovered.try_emplace(name, original).first->second;
      if (putBack(asFloats(weights.first(tensor)), asFloats(make()), original, into))
        return;
    }
    mayHelpToGiveBase |= !name.empty();
    folded.push_back(name.empty() ? tensor.parameter : name);
  }

  Weights weights;
  const Json &origin;
  data::TensorFile base;
  std::map<std::string, Buffer> recovered;
  std::set<std::string> leftOut;
  std::vector<std::string> folded;
  bool mayHelpToGiveBase = false;
};

} // namespace

void writeStateDict(const Trainer &trainer, const Model &model, const WeightsRequest &request,
                    Destinations destinations, const Notes &note) {
  destinations.read({request.initial, request.base});
  destinations.add(request.destination, FileKind::Export);
  const StateDict weights(trainer, model, request);
  weights.file.write(request.destination);
  destinations.markWritten();
  if (const std::vector<std::string> names = weights.missing(); !names.empty())
    note("warning: '", request.destination, "' lacks ", data::listed(names),
         ", which the export does not hold as the author did. Load it over the original weights, "
         "with strict=False, or give those as --base");
}

} // namespace gradc::train
