// What the inputs and outputs of a model are for.
#include "compiler/import/roles/Roles.h"

using namespace mlir;

namespace gradc::importer {
namespace {

Purpose byName(const ValueRecord &input) {
  static const llvm::StringMap<Purpose> usual = {
      {"input_ids", Purpose::Tokens},       {"decoder_input_ids", Purpose::DecoderTokens},
      {"attention_mask", Purpose::Mask},    {"decoder_attention_mask", Purpose::DecoderMask},
      {"position_ids", Purpose::Positions}, {"labels", Purpose::Labels},
      {"target", Purpose::Target},          {"use_cache_branch", Purpose::CacheSwitch}};
  StringRef name = input.name;
  DataType type = input.declared.element;
  if (auto found = usual.find(name); found != usual.end())
    return found->second;
  if (name.contains_insensitive("mask"))
    return Purpose::OtherMask;
  bool holdsIndices = !isFloat(type) && type != DataType::Bool && !name.contains("position") &&
                      !name.contains("type");
  return holdsIndices ? Purpose::Indices : Purpose::Data;
}

/// Without an `attention_mask`, another mask is the one that is 1 at the tokens, if its name says
/// so.
void chooseMask(Model &model) {
  if (findInput(model, Purpose::Mask))
    return;
  for (ValueId id : model.graph.inputs) {
    StringRef name = model.values[id].name;
    TensorRole &role = model.values[id].role;
    bool isOfTokens =
        name.contains_insensitive("attention_mask") || name.contains_insensitive("input_mask");
    if (role.purpose != Purpose::OtherMask || !(isOfTokens || name.equals_insensitive("mask")))
      continue;
    role.purpose = Purpose::Mask;
    // It may cover other positions than a decoder's, or mark its padding.
    role.inDoubt =
        !isOfTokens || name.contains_insensitive("encoder") || name.contains_insensitive("global");
    return;
  }
}

void applyFlags(Model &model, const ImportOptions &options) {
  for (const auto &[name, wanted] : options.roles) {
    std::optional<ValueId> input = findInput(model, name);
    if (!input)
      throw Error("--role: the model has no input " + quote(name));
    const auto *purpose = llvm::find(graph::purposeNames, wanted);
    if (purpose == std::end(graph::purposeNames))
      throw Error("--role: " + quote(wanted) + " is not one of " +
                  llvm::join(ArrayRef(graph::purposeNames), ", "));
    TensorRole role{.evidence = "given by --role",
                    .purpose = static_cast<Purpose>(purpose - graph::purposeNames)};
    if (std::optional<ValueId> former = findInput(model, role.purpose))
      model.values[*former].role.purpose =
          role.purpose == Purpose::OtherMask ? role.purpose : Purpose::Data;
    model.values[*input].role = role;
  }
}

/// A batch of one fits at several axes of a state, so only its node can tell.
void placeRecurrentStates(Model &model) {
  Wiring wiring(model);
  for (const NodeRecord &node : model.graph.nodes) {
    if (!llvm::is_contained({"GRU", "LSTM", "RNN"}, node.op) || node.integer("layout") != 0)
      continue;
    for (size_t index : {5, 6})
      if (ValueId id = wiring.behind(node.input(index), {"Identity", "Slice", "Split"});
          llvm::is_contained(model.graph.inputs, id))
        model.values[id].role.sampleAxis = 1;
  }
}

} // namespace

std::optional<ValueId> findInput(const Model &model, StringRef name) {
  for (ValueId input : model.graph.inputs)
    if (model.values[input].name == name)
      return input;
  return std::nullopt;
}

std::optional<ValueId> findInput(const Model &model, Purpose purpose) {
  for (ValueId input : model.graph.inputs)
    if (model.values[input].role.purpose == purpose)
      return input;
  return std::nullopt;
}

void assignPurposes(Model &model, const ImportOptions &options) {
  for (ValueId id : model.graph.inputs) {
    TensorRole &role = model.values[id].role;
    role.purpose = byName(model.values[id]);
    if (role.purpose != Purpose::Data)
      role.evidence = role.purpose == Purpose::Indices ? "its type" : "its name";
  }
  chooseMask(model);
  applyFlags(model, options);
  placeRecurrentStates(model);
  for (ValueId id : model.graph.outputs)
    if (ValueRecord &output = model.values[id];
        output.name == "logits" && output.kind == ValueRecord::Kind::Computed)
      output.role = {.evidence = "its name", .purpose = Purpose::Logits};
}

} // namespace gradc::importer
