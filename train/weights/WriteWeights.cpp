#include "train/weights/WriteWeights.h"

#include "train/data/Table.h"
#include "train/data/TensorFile.h"
#include "train/weights/Authors.h"
#include "train/weights/Recovery.h"

#include <nlohmann/json.hpp>
#include <set>

namespace gradc::train {
namespace {

using data::Buffer;

/// Each tensor is made as it is written, so that one is in memory at a time.
class WeightsFile {
public:
  void add(const rt::TensorHeader &header, std::function<Buffer()> make) {
    tensors[header.name] = {header, std::move(make)};
  }
  bool has(const std::string &name) const { return tensors.contains(name); }

  void write(const std::string &path) const {
    std::vector<rt::TensorHeader> headers;
    for (const auto &[name, tensor] : tensors)
      headers.push_back(tensor.first);
    std::ranges::sort(headers, rt::widerFirst);
    rt::AtomicFile file(path);
    file.append(rt::safetensorsHeader(headers, {{"format", "pt"}}));
    for (const rt::TensorHeader &header : headers)
      file.append(tensors.at(header.name).second().bytes);
    file.commit();
  }

private:
  std::map<std::string, std::pair<rt::TensorHeader, std::function<Buffer()>>> tensors;
};

Buffer asFloats(const Buffer &values) {
  return data::Array{.type = values.type, .shape = values.shape, .data = values.bytes}.toBuffer(
      GRADC_FLOAT32);
}

std::span<float> floatsOf(Buffer &values) {
  return {reinterpret_cast<float *>(values.bytes.data()), values.bytes.size() / sizeof(float)};
}

/// A trainer's weights, beside those that it was compiled with.
class Weights {
public:
  Weights(const Trainer &trainer, const Model &model, const WeightsRequest &request)
      : tensors(authorsTensors(trainer, model)), trainer(trainer), prefix(request.prefix),
        initial(data::readTensorFile(data::mapFile(request.initial))) {
    const auto hasPrefix = [&](const AuthorsTensor &tensor) {
      return !tensor.names.empty() && tensor.names.front().name.starts_with(prefix);
    };
    if (!prefix.empty() && std::ranges::none_of(tensors, hasPrefix))
      refuse("--strip-prefix: no weight's name starts with '", prefix, "'");
  }

  std::string stripped(const std::string &name) const {
    const size_t start = name.starts_with(prefix) ? prefix.size() : 0;
    return name.substr(start + (start != 0 && name[start] == '.' ? 1 : 0));
  }

  Buffer present(const AuthorsTensor &tensor) const {
    Buffer values(tensor.type, tensor.shape);
    trainer.getParameter(tensor.parameter, values.view());
    return values;
  }

  Buffer first(const AuthorsTensor &tensor) const {
    const auto found = initial.find(tensor.parameter);
    if (found == initial.end() || found->second().shape != tensor.shape)
      refuse("the initial weights lack '", tensor.parameter,
             "': give the NAME.safetensors of this compiled model");
    return found->second().toBuffer(tensor.type);
  }

  bool hasChanged(const AuthorsTensor &tensor) const {
    return present(tensor).bytes != first(tensor).bytes;
  }

  const AuthorsTensor &named(const std::string &parameter) const {
    const auto found = std::ranges::find(tensors, parameter, &AuthorsTensor::parameter);
    if (found == tensors.end())
      refuse("the manifest is damaged: it has no parameter '", parameter, "'");
    return *found;
  }

  const std::vector<AuthorsTensor> tensors;

private:
  const Trainer &trainer;
  std::string prefix;
  data::TensorFile initial;
};

/// Adds a tensor under each of its author's names.
void addWhole(WeightsFile &file, const AuthorsTensor &tensor, gradc_type type,
              const std::function<Buffer()> &make, const auto &rename) {
  for (const auto &[name, isTransposed] : tensor.names) {
    rt::TensorHeader header{rename(name), type, tensor.shape};
    if (isTransposed)
      std::ranges::reverse(header.shape);
    file.add(header, [make, isTransposed] { return isTransposed ? transposed(make()) : make(); });
  }
}

[[noreturn]] void refuseFolded(std::span<const std::string> names, bool mayHelpToGiveBase) {
  refuse("the export has folded or rearranged ", counted(std::ssize(names), "tensor"),
         " that training changed, so the author's weights cannot be made from ",
         data::listed(names), ": ",
         mayHelpToGiveBase ? "give the author's file of weights as --base, or " : "",
         "train an export of gradc.torch.export, which keeps each weight, or --freeze these. "
         "--format onnx has them all");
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
    for (const Json &name : origin.at("lost"))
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
          !tensor.names.front().isTransposed &&
          !base.contains(weights.stripped(tensor.names.front().name)) &&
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
      return addWhole(file, tensor, isAdapted ? GRADC_FLOAT32 : tensor.type, make,
                      [&](const std::string &name) { return weights.stripped(name); });
    const std::string name =
        tensor.names.empty() ? "" : weights.stripped(tensor.names.front().name);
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

std::string ownerOf(const std::string &name) { return name.substr(0, name.rfind('.')); }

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

void writePeftAdapter(const Trainer &trainer, const Model &model, const WeightsRequest &request,
                      Destinations destinations, const Notes &note) {
  const Weights weights(trainer, model, request);
  const auto rename = [&](const std::string &name) {
    return concat(peftPrefix, weights.stripped(name));
  };
  std::set<std::string> adapted, replaced;
  std::vector<std::string> folded;
  int64_t rank = 0;
  for (const AuthorsTensor &tensor : weights.tensors) {
    if (!tensor.adaptedModule().empty()) {
      adapted.insert(weights.stripped(tensor.adaptedModule()));
      rank = tensor.parameter.ends_with("_A.weight") ? tensor.shape[0] : rank;
    } else if (tensor.isNew || weights.hasChanged(tensor)) {
      if (tensor.isWhole() && tensor.names.front().name.find('.') != std::string::npos)
        replaced.insert(ownerOf(weights.stripped(tensor.names.front().name)));
      else
        folded.push_back(tensor.parameter);
    }
  }
  if (adapted.empty())
    refuse("the model has no adapters: compile and train it with --lora, or export with --format "
           "safetensors");
  if (!folded.empty())
    refuseFolded(folded, false);
  for (const std::string &module : replaced)
    if (const auto inner = adapted.lower_bound(module + ".");
        adapted.contains(module) || (inner != adapted.end() && inner->starts_with(module + ".")))
      refuse("weights of '", module,
             "' have changed beside its adapter, which PEFT cannot save: export with --format "
             "safetensors");

  WeightsFile file;
  for (const AuthorsTensor &tensor : weights.tensors) {
    AuthorsTensor own = tensor;
    std::erase_if(own.names, [&](const AuthorsName &author) {
      const std::string name = weights.stripped(author.name);
      return tensor.adaptedModule().empty() &&
             std::ranges::none_of(replaced, [&](const std::string &module) {
               return name.starts_with(module + ".");
             });
    });
    if (own.isWhole())
      addWhole(file, own, own.type, [&] { return weights.present(tensor); }, rename);
  }
  const Json config{{"peft_type", "LORA"},
                    {"r", rank},
                    {"lora_alpha", adapterAlpha(trainer).value_or(rank)},
                    {"lora_dropout", 0},
                    {"bias", "none"},
                    {"target_modules", adapted},
                    {"modules_to_save", replaced.empty() ? Json() : Json(replaced)},
                    {"inference_mode", true}};

  const std::filesystem::path folder(request.destination);
  std::error_code error;
  if (std::filesystem::create_directories(folder, error); error)
    rt::fail(GRADC_IO_ERROR, "cannot make the folder '", request.destination,
             "': ", error.message());
  destinations.read({request.initial});
  for (const std::string_view name : {peftWeights, peftConfig})
    destinations.add(folder / name, FileKind::Export);
  file.write(folder / peftWeights);
  rt::AtomicFile text(folder / peftConfig);
  text.append(dump(config) + "\n");
  text.commit();
  destinations.markWritten();
  if (!model.manifest().at("options").value("--head", "").empty())
    note("warning: PEFT loads the layer that --head added only into a model that has a module "
         "'head'");
}

} // namespace gradc::train
