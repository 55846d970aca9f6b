#include "compiler/import/roles/Origin.h"

#include "compiler/JsonText.h"
#include "compiler/import/roles/Names.h"

#include <llvm/Support/JSON.h>

using namespace mlir;
namespace json = llvm::json;

namespace gradc::importer {
namespace {

json::Object otherNamesOf(const TensorRole &role) {
  json::Object names;
  for (const std::string &alias : role.aliases)
    if (!role.author.empty() && alias != role.author && !isGeneratedName(alias) &&
        isParameterName(alias))
      names[jsonText(alias)] =
          llvm::is_contained(role.turnedAliases, alias) ? "transposed" : "same";
  return names;
}

} // namespace

std::string describeOrigin(const Model &model, ArrayRef<MergeableAdapter> adapters) {
  json::Array lost, pieces, quantized;
  json::Object tied, merged;
  for (const std::string &name : model.doubts.lostParameters)
    lost.push_back(jsonText(name));
  for (const ValueRecord &value : model.values) {
    if (value.isReplaced && !value.role.author.empty()) {
      quantized.push_back(jsonText(value.role.author));
      for (const auto &[name, layout] : otherNamesOf(value.role))
        quantized.push_back(name.str());
    }
    if (value.kind != ValueRecord::Kind::Initializer)
      continue;
    if (value.role.isPiece)
      pieces.push_back(jsonText(value.name));
    if (json::Object names = otherNamesOf(value.role); !names.empty())
      tied[jsonText(value.name)] = std::move(names);
  }
  for (const MergeableAdapter &adapter : adapters)
    merged[jsonText(adapter.weight)] = json::Object{{"a", jsonText(adapter.down)},
                                                    {"b", jsonText(adapter.up)},
                                                    {"scale", adapter.scale},
                                                    {"inputs_first", adapter.inputsFirst}};
  return llvm::formatv("{0}", json::Value(json::Object{{"lost", std::move(lost)},
                                                       {"pieces", std::move(pieces)},
                                                       {"quantized", std::move(quantized)},
                                                       {"tied", std::move(tied)},
                                                       {"adapters", std::move(merged)}}));
}

} // namespace gradc::importer
