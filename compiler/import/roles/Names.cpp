#include "compiler/import/roles/Names.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

using namespace mlir;

namespace gradc::importer {
namespace {

/// The words of a name's last part, in lower case and without their numbers.
SmallVector<std::string> wordsOf(StringRef name) {
  name = name.substr(0, name.rfind(':'));
  // A tensor of a list goes by the list's name.
  name = name.rtrim("0123456789.");
  SmallVector<std::string> words;
  for (StringRef word : llvm::split(name.substr(name.find_last_of("./") + 1), '_'))
    if (word = word.rtrim("0123456789"); !word.empty())
      words.push_back(word.lower());
  return words;
}

bool endsWithWord(StringRef name, std::initializer_list<StringRef> among) {
  SmallVector<std::string> words = wordsOf(name);
  return !words.empty() && llvm::is_contained(among, words.back());
}

bool isOneOf(StringRef name, std::initializer_list<StringRef> among) {
  return llvm::is_contained(among, llvm::join(wordsOf(name), "_"));
}

} // namespace

StringRef lastPart(StringRef dotted) { return dotted.substr(dotted.rfind('.') + 1); }

StringRef ownerOf(StringRef dotted) { return dotted.drop_back(lastPart(dotted).size()).rtrim('.'); }

std::string dotted(StringRef path, StringRef rest) {
  return path.empty() ? rest.str() : (path + "." + rest).str();
}

StringRef withoutNumber(StringRef name) {
  StringRef stem = name.rtrim("0123456789");
  return stem != name && stem.consume_back("_") ? stem : name;
}

bool isGeneratedName(StringRef name) {
  StringRef stem = name.rtrim("0123456789");
  if (stem.empty() || name.contains("::") || name.starts_with("/") || name.contains("_output_"))
    return true;
  static constexpr StringLiteral marks[] = {"const_fold",    "_tensor_constant",
                                            "lifted_tensor", "scalar_tensor",
                                            "ortshared_",    "ConstantFolding/"};
  static constexpr StringLiteral stems[] = {"val_",      "_val_",  "_v_",
                                            "Constant_", "const_", "const__"};
  return llvm::any_of(marks, [&](StringRef mark) { return name.contains(mark); }) ||
         (stem != name && llvm::is_contained(stems, stem));
}

bool isLayerParameterName(StringRef name) {
  StringRef last = lastPart(name);
  return llvm::is_contained({"weight", "bias", "in_proj_weight", "in_proj_bias", "q_proj_weight",
                             "k_proj_weight", "v_proj_weight", "bias_k", "bias_v"},
                            last) ||
         last.starts_with("weight_") || last.starts_with("bias_ih") ||
         last.starts_with("bias_hh") || name.contains("parametrizations.");
}

bool isParameterName(StringRef name) {
  // The weights of a loss's classes or terms are no parameters.
  if (isOneOf(name, {"class_weight", "class_weights", "pos_weight", "loss_weight", "loss_weights",
                     "sample_weight"}))
    return false;
  return isLayerParameterName(name) ||
         isOneOf(name, {"w", "b", "g", "alpha", "beta", "lambda", "a_log", "position", "latents",
                        "query", "queries", "prompt", "probe", "layer_scale_parameter"}) ||
         endsWithWord(name, {"weight", "weights", "bias", "biases", "kernel", "gamma", "gain",
                             "scale", "temperature", "token", "tokens", "embed", "embedding",
                             "embeddings", "emb", "table", "param", "parameter"});
}

bool isBufferName(StringRef name) {
  return isFixedTableName(name) ||
         endsWithWord(name, {"mean", "std", "var", "variance", "stddev", "cumprod", "cache"});
}

bool isFixedTableName(StringRef name) {
  return name.ends_with("inv_freq") || name.ends_with("mask") || isOneOf(name, {"eps", "epsilon"});
}

} // namespace gradc::importer
