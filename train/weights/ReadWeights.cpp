#include "train/weights/ReadWeights.h"

#include "runtime/platform/Paths.h"
#include "support/CheckpointFormat.h"
#include "support/Digest.h"
#include "train/data/Table.h"
#include "train/data/TensorFile.h"
#include "train/data/Text.h"
#include "train/data/WatchedFile.h"
#include "train/weights/Authors.h"

#include <algorithm>
#include <cmath>
#include <gradc/abi.h>
#include <nlohmann/json.hpp>
#include <set>

namespace gradc::train {
namespace {

namespace fs = std::filesystem;

/// A wrapper, or a task's head, puts a model's names one or two modules deeper on one side.
struct Prefixes {
  std::string nameInFile(const std::string &name) const {
    return name.starts_with(ours) ? theirs + name.substr(ours.size()) : name;
  }

  std::string ours, theirs;
};

std::set<std::string> prefixesAmong(const std::vector<std::string> &names) {
  std::map<std::string, size_t> counts;
  for (const std::string &name : names)
    for (size_t end = 0, depth = 0;
         depth < 2 && (end = name.find('.', end + 1)) != std::string::npos; ++depth)
      ++counts[name.substr(0, end + 1)];
  std::set<std::string> common{""};
  for (const auto &[prefix, count] : counts)
    if (2 * count > names.size())
      common.insert(prefix);
  return common;
}

Prefixes matchNames(std::span<const AuthorsTensor> tensors, const data::TensorFile &file) {
  std::vector<std::string> ours, theirs;
  for (const AuthorsTensor &tensor : tensors)
    if (!tensor.names.empty())
      ours.push_back(tensor.names.front().name);
  for (const auto &[name, open] : file)
    theirs.push_back(name);
  Prefixes best;
  ptrdiff_t most = 0;
  const auto consider = [&](const Prefixes &own) {
    const auto count = std::ranges::count_if(
        ours, [&](const std::string &name) { return file.contains(own.nameInFile(name)); });
    if (count > most)
      std::tie(best, most) = std::pair(own, count);
  };
  for (const std::string &prefix : prefixesAmong(ours))
    consider({.ours = prefix});
  for (const std::string &prefix : prefixesAmong(theirs))
    consider({.theirs = prefix});
  return best;
}

void requireSameAdapters(const Trainer &trainer, const data::TensorFile &file,
                         const std::string &path) {
  const data::Blob text = data::mapFile(rt::textOf(rt::pathOf(path).replace_filename(peftConfig)));
  try {
    const Json config =
        Json::parse(data::decodeText(text), [](int depth, auto, auto &) { return depth < 8; });
    const auto isSet = [&](const char *key) {
      return config.contains(key) && !config[key].empty() && config[key] != false;
    };
    if (config.value("peft_type", "") != "LORA" || isSet("use_dora") || isSet("alpha_pattern") ||
        isSet("rank_pattern"))
      text.refuse("is not that of plain LoRA with one rank and one alpha: merge the adapter into "
                  "its model");
    const double rank = config.at("r");
    const double alpha =
        config.at("lora_alpha").get<double>() * (isSet("use_rslora") ? std::sqrt(rank) : 1);
    if (std::abs(adapterAlpha(trainer).value_or(0) - alpha) <= 1e-6 * alpha)
      return;
    std::set<std::string> flags;
    for (const auto &[name, open] : file)
      if (const size_t end = name.rfind(".lora_A."); end != std::string::npos)
        flags.insert("--lora " + name.substr(0, end).substr(name.rfind('.', end - 1) + 1));
    refuse("the adapter in '", path, "' needs a model that is compiled with ",
           join(std::vector(flags.begin(), flags.end()), " "), " --lora-rank ", rank,
           " --lora-alpha ", alpha);
  } catch (const Json::exception &error) {
    text.refuse("is damaged: ", error.what());
  }
}

bool hasOnnxNames(std::span<const AuthorsTensor> tensors, const Model &model,
                  const rt::Safetensors &file) {
  std::set<std::string> authors, exporters;
  for (const AuthorsTensor &tensor : tensors)
    for (const AuthorsName &author : tensor.names)
      authors.insert(author.name);
  for (const Json &parameter : model.manifest().at("parameters")) {
    exporters.insert(parameter.at("name").get<std::string>());
    exporters.merge(parameter.value("copies", std::set<std::string>()));
  }
  const auto isExporters = [&](const rt::FileTensor &tensor) {
    return exporters.contains(tensor.name);
  };
  const bool areAllKnown = std::ranges::all_of(file.tensors, isExporters);
  const bool isOneMadeUp = std::ranges::any_of(file.tensors, [&](const rt::FileTensor &tensor) {
    return isExporters(tensor) && rt::isFloat(tensor.type) && !authors.contains(tensor.name);
  });
  // Either sign is enough, unless the file says that it is PyTorch's.
  const auto format = file.metadata.find("format");
  return format != file.metadata.end() && format->second == "pt" ? areAllKnown && isOneMadeUp
                                                                 : areAllKnown || isOneMadeUp;
}

struct Match {
  const AuthorsTensor *tensor;
  data::Array array;
};

class Loader {
public:
  Loader(data::TensorFile own, bool isAdapter, std::span<const AuthorsTensor> tensors,
         const Json &origin)
      : file(std::move(own)), isAdapter(isAdapter), prefixes(matchNames(tensors, file)) {
    for (const AuthorsTensor &tensor : tensors)
      match(tensor, withUnseenTie(tensor, origin.at("lost")));
    for (const Json &own : origin.value("quantized", Json::array()))
      if (const std::string name = prefixes.nameInFile(own);
          !isAdapter && file.contains(name) && used.insert(name).second)
        quantized.push_back(name);
    for (const auto &[name, open] : file)
      if (!used.contains(name))
        unused.push_back(name);
  }

  std::vector<Match> matches;
  std::vector<std::string> absent, unused, replaced, quantized;

private:
  /// An export may list `head.bias` and use only `head.layer.bias`, to which it is tied. The
  /// author's file then has just one of the two.
  std::vector<AuthorsName> withUnseenTie(const AuthorsTensor &tensor, const Json &lost) const {
    std::vector<AuthorsName> names = tensor.names;
    for (const AuthorsName &own : tensor.names) {
      const size_t last = own.name.rfind('.');
      const size_t before = last == std::string::npos ? last : own.name.rfind('.', last - 1);
      if (before == std::string::npos || file.contains(prefixes.nameInFile(own.name)))
        continue;
      const std::string outer = own.name.substr(0, before) + own.name.substr(last);
      if (const auto found = file.find(prefixes.nameInFile(outer));
          std::ranges::count(lost, Json(outer)) != 0 && found != file.end() &&
          found->second().shape == tensor.shape)
        names.push_back({outer, own.isTransposed});
    }
    return names;
  }

  void match(const AuthorsTensor &tensor, std::span<const AuthorsName> names) {
    bool isFound = false;
    for (const auto &[author, isTransposed] : names) {
      const auto found = file.find(prefixes.nameInFile(author));
      if (found == file.end() || !tensor.isWhole())
        continue;
      used.insert(found->first);
      if (std::exchange(isFound, true))
        continue;
      data::Array array = found->second();
      if (isTransposed && array.shape.size() == 2) {
        std::ranges::reverse(array.shape);
        array.columnMajor = true;
      }
      if (array.shape == tensor.shape)
        matches.push_back({&tensor, array});
      else if (tensor.isNew && !isAdapter)
        replaced.push_back(author);
      else
        refuse(array.label, " has the shape ", found->second().shape, ", which does not fit '",
               tensor.parameter, "' of shape ", tensor.shape,
               ": give the weights of this model, and compile with their --lora-rank or --classes");
    }
    if (!isFound && (isAdapter ? !tensor.adaptedModule().empty()
                               : !tensor.isNew && (tensor.trains || !tensor.names.empty())))
      absent.push_back(tensor.names.empty() ? tensor.parameter : tensor.names.front().name);
  }

  data::TensorFile file;
  bool isAdapter;
  Prefixes prefixes;
  std::set<std::string> used;
};

/// Under a memory budget a frozen weight can be neither copied nor set, so those that the trainer
/// has already are left out.
void dropUnchanged(std::vector<Match> &matches, const Trainer &trainer) {
  const auto partial = trainer.saveToMemory(GRADC_TRAINABLE_ONLY | GRADC_WITHOUT_OPTIMIZER);
  const rt::Source source(partial.data(), partial.size(), "a checkpoint");
  const auto base = rt::decodeMetadata(rt::Safetensors(source).metadata, source)->base;
  std::erase_if(matches, [&](const Match &match) {
    const auto known = base.find(match.tensor->parameter);
    if (known == base.end())
      return false;
    constexpr size_t pieceElements = size_t{1} << 14;
    const size_t count = rt::elementCount(match.array.shape);
    rt::Digest digest;
    std::vector<std::byte> piece;
    for (size_t first = 0; first < count; first += pieceElements) {
      const size_t size = std::min(pieceElements, count - first);
      piece.resize(size * rt::elementBytes(match.tensor->type));
      match.array.read(first, size, match.tensor->type, piece.data());
      digest.add(piece);
    }
    return digest.value() == known->second.digest;
  });
}

} // namespace

std::string weightsFileIn(const std::string &path) {
  if (std::error_code missing; !fs::is_directory(rt::pathOf(path), missing))
    return path;
  for (const std::string_view name : {peftWeights, std::string_view("model.safetensors")})
    if (fs::exists(rt::pathOf(path) / name))
      return rt::textOf(rt::pathOf(path) / name);
  refuse("the folder '", path, "' has no ", peftWeights,
         " and no model.safetensors: name a file of weights");
}

bool loadAuthorsWeights(Trainer &trainer, const Model &model, const std::string &path,
                        const Notes &note) {
  const data::Blob blob = data::watchFile(path);
  if (!data::isSafetensors(blob) || !model.manifest().contains("origin"))
    return false;
  const rt::Source source(path);
  const rt::Safetensors own(source);
  if (rt::decodeMetadata(own.metadata, source))
    return false;
  const std::vector<AuthorsTensor> tensors = authorsTensors(trainer, model);
  if (hasOnnxNames(tensors, model, own))
    return false;
  data::TensorFile file;
  bool isAdapter = false;
  for (const auto &[name, open] : data::readTensorFile(blob)) {
    isAdapter |= name.starts_with(peftPrefix);
    file[name.substr(name.starts_with(peftPrefix) ? peftPrefix.size() : 0)] = open;
  }
  if (isAdapter)
    requireSameAdapters(trainer, file, path);
  Loader found(std::move(file), isAdapter, tensors, model.manifest().at("origin"));
  if (found.matches.empty() && found.quantized.empty() && !isAdapter)
    return false;
  if (isAdapter && !found.unused.empty())
    refuse("the model has no place for ", data::listed(found.unused), " of '", path,
           "': compile it with a --lora for each module that the adapter has");

  if (model.roomForData() && data::keepLittleOf(blob.bytes))
    dropUnchanged(found.matches, trainer);
  // A value that does not convert is found before anything changes.
  for (const auto &[tensor, array] : found.matches)
    if (array.type != tensor->type)
      array.toBuffer(tensor->type);
  for (const AuthorsTensor &tensor : tensors)
    if (!tensor.adaptedModule().empty() && tensor.parameter.ends_with("_B.weight"))
      trainer.setParameter(tensor.parameter, data::Buffer(tensor.type, tensor.shape).view());
  for (const auto &[tensor, array] : found.matches)
    trainer.setParameter(tensor->parameter, array.toBuffer(tensor->type).view());
  data::requireUnchangedFiles();
  if (trainer.program()->optimizer != GRADC_ABI_OPTIMIZER_NONE)
    trainer.resetOptimizer();

  if (!found.absent.empty())
    note("warning: nothing in '", path, "' can be loaded into ", data::listed(found.absent),
         ", which stay as they were");
  if (!found.quantized.empty())
    note("warning: not loading ", data::listed(found.quantized), " from '", path,
         "': --quantize has stored them as the ONNX model had them. If they differ, compile an "
         "export that has them");
  if (!found.replaced.empty())
    note("the new layer does not start from ", data::listed(found.replaced), " in '", path,
         "', which have another shape");
  if (!found.unused.empty())
    note("not loading ", data::listed(found.unused), " from '", path, "'");
  return true;
}

} // namespace gradc::train
