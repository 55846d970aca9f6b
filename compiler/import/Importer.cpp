#include "compiler/import/Importer.h"

#include "compiler/JsonText.h"
#include "compiler/LocatedError.h"
#include "compiler/import/edits/Adapters.h"
#include "compiler/import/edits/DecoderInputs.h"
#include "compiler/import/edits/Edits.h"
#include "compiler/import/edits/Quantize.h"
#include "compiler/import/exporters/TorchBags.h"
#include "compiler/import/read/Proto.h"
#include "compiler/import/roles/Origin.h"
#include "compiler/import/roles/Roles.h"
#include "compiler/import/samples/SampleAxes.h"
#include "compiler/import/translate/HostNodes.h"
#include "compiler/import/translate/Trial.h"
#include "dialects/graph/OptionalInputs.h"
#include "dialects/graph/Roles.h"

#include <llvm/Support/JSON.h>

using namespace mlir;
namespace json = llvm::json;

namespace gradc {
namespace {

using namespace importer;

void refuseUnsupported(ArrayRef<Unsupported> found) {
  constexpr size_t maxListed = 1000;
  if (found.empty())
    return;
  std::string message = "the model has parts that are not supported:";
  for (const auto &[node, reason] : found.take_front(maxListed))
    message += "\n  " + (node ? node->label() + ": " : "") + reason;
  if (found.size() > maxListed)
    message += "\n  and " + std::to_string(found.size() - maxListed) + " more";
  if (llvm::any_of(found, [](const Unsupported &one) {
        return one.node && !findOp(*one.node) && canRunOnHost(*one.node);
      }))
    message += "\n--partition leaves such nodes to callbacks of the application";
  throw LocatedError({.node = found.front().node ? found.front().node->name : ""}, message);
}

/// Refuses a mode for ops that the model lacks, and warns of ops that are newer than gradc.
void reviewOps(Model &model, const ImportOptions &options, std::vector<std::string> &warnings) {
  std::set<StringRef> ops;
  std::set<StringRef> newer;
  forEachNode(model.graph, [&](const NodeRecord &node) {
    ops.insert(node.op == "Identity" && node.marks.trains ? "Dropout" : node.op);
    if (node.domain.empty() && node.opset > newestOpset)
      newer.insert(node.op);
  });
  expect(options.batchNorm != BatchNormMode::Train || ops.contains("BatchNormalization"),
         "--batch-norm train: the model has no BatchNormalization node. PyTorch folds it into "
         "convolutions unless you export with gradc.torch.export, or with dynamo=False, "
         "do_constant_folding=False");
  expect(options.dropout != DropoutMode::Train || ops.contains("Dropout"),
         "--dropout train: the model has no Dropout node. PyTorch drops it unless you export with "
         "gradc.torch.export, or with dynamo=False, training=torch.onnx.TrainingMode.TRAINING, "
         "do_constant_folding=False");
  if (!newer.empty())
    warnings.push_back(
        llvm::formatv("the model's opset is newer than gradc, so these ops are taken "
                      "as opset {0} defines them: {1}",
                      newestOpset, llvm::join(newer, ", ")));
}

/// Where the graph shows two named dimensions to be equal, this starts again with one for both.
ImportedModel translate(Model &model, const ParameterPlan &plan, Dimensions dimensions,
                        const ImportOptions &options, MLIRContext &context) {
  constexpr int maxRounds = 4;
  std::vector<std::string> warnings = plan.warnings;
  reviewOps(model, options, warnings);
  for (int round = 1;; ++round) {
    Translator translator(model, plan, options, context);
    const auto &equalNames = translator.requirements.equalNames;
    try {
      ImportedModel imported = translator.translate(dimensions);
      if (equalNames.empty() || round == maxRounds) {
        imported.warnings.insert(imported.warnings.begin(), warnings.begin(), warnings.end());
        return imported;
      }
    } catch (const Error &) {
      if (equalNames.empty() || round == maxRounds)
        throw;
    }
    for (const auto &[kept, merged] : equalNames)
      dimensions.unify(kept, merged);
  }
}

/// Makes the changes that the options ask for. Returns the adapters that an export can merge.
std::vector<MergeableAdapter> edit(Model &model, const ImportOptions &options) {
  markBagLoops(model);
  assignPurposes(model, options);
  fixConstantInputs(model, options);
  fixCacheBranch(model, options);
  assignRoles(model, options);
  replaceLastLayer(model, options);
  locateSamples(model, options);
  try {
    freeBatchSize(model, options);
    addHead(model, options);
    standardize(model, options);
  } catch (const Error &) {
    // These translate the model, and so may have failed for a reason that comes first.
    refuseUnsupported(findUnsupported(model, options.partition));
    Dimensions(model, options).requireBound();
    throw;
  }
  return addAdapters(model, options.lora);
}

/// What an export remembers of the table that it was trained on. A new last layer has new labels.
json::Object tableOf(const Model &model, const ImportOptions &options) {
  json::Object parts;
  for (const onnx::StringStringEntryProto &entry : model.proto->metadata_props())
    if (StringRef key = entry.key(); key.consume_front("gradc.") && key.starts_with("data."))
      parts[json::fixUTF8(key)] = jsonText(entry.value());
  if (options.classes || options.head) {
    parts.erase("data.classes");
    parts.erase("data.label-columns");
  }
  return parts;
}

ImportedModel import(Model model, const ImportOptions &options, MLIRContext &context) {
  std::vector<MergeableAdapter> adapters = edit(model, options);
  refuseUnsupported(findUnsupported(model, options.partition));
  refuseStaleBuffers(model, options);
  Dimensions dimensions(model, options);
  dimensions.requireBound();
  ParameterPlan plan = planParameters(model, options);
  quantize(model, plan, options.quantizedBits);
  // No adapter can be added to blocks.
  std::erase_if(adapters, [&](const MergeableAdapter &adapter) {
    return llvm::any_of(model.values, [&](const ValueRecord &value) {
      return value.isReplaced && value.name == adapter.weight;
    });
  });
  ImportedModel imported = translate(model, plan, dimensions, options, context);
  setText(*imported.module, role::origin, describeOrigin(model, adapters));
  mergeInTemplate(imported, std::move(adapters));
  if (json::Object table = tableOf(model, options); !table.empty())
    setText(*imported.module, role::table,
            llvm::formatv("{0}", json::Value(std::move(table))).str());
  return imported;
}

template <typename Body>
auto inFile(const std::string &name, Body body) {
  try {
    return body();
  } catch (const Error &error) {
    Culprit culprit = culpritOf(error);
    culprit.file = name;
    throw LocatedError(culprit, error.what());
  } catch (const std::bad_alloc &) {
    throw LocatedError({.file = name}, "there is not enough memory to import it");
  }
}

json::Array texts(ArrayRef<std::string> values) {
  return json::Array(llvm::map_range(values, jsonText));
}

json::Value numberOrText(const std::variant<int64_t, std::string> &value) {
  return value.index() == 0 ? json::Value(std::get<0>(value)) : jsonText(std::get<1>(value));
}

json::Object describeTensor(StringRef name, StringRef type,
                            const std::vector<Dimensions::Axis> *axes) {
  json::Array shape;
  for (const Dimensions::Axis &axis : axes ? ArrayRef(*axes) : ArrayRef<Dimensions::Axis>())
    shape.push_back(numberOrText(axis));
  return json::Object{{"name", jsonText(name)},
                      {"type", type.str()},
                      {"shape", axes ? json::Value(std::move(shape)) : nullptr}};
}

json::Array describeDeclared(ModuleOp module, Slot slot) {
  json::Array tensors;
  for (DeclareOp declared : declarationsOf(module, slot)) {
    std::vector<Dimensions::Axis> axes;
    for (const Dim &extent : shapeOf(declared.getType()))
      axes.push_back(extent.isStatic() ? Dimensions::Axis(extent.constant()) : extent.str());
    json::Object tensor =
        describeTensor(declared.getName(), elementName(elementOf(declared.getType())), &axes);
    if (isOptional(declared))
      tensor["optional"] = true;
    describeRoles(declared, tensor);
    tensors.push_back(std::move(tensor));
  }
  return tensors;
}

void describeRole(const ValueRecord &value, const InitializerPlan &planned, json::Object &row) {
  const TensorRole &role = value.role;
  row["role"] = roleName(roleOf(value, planned.isHeld));
  for (auto [key, entry] : {std::pair<StringRef, StringRef>("evidence", role.evidence),
                            {"author", role.author},
                            {"layout", layoutName(role.layout)}})
    if (!entry.empty())
      row[key] = jsonText(entry);
  if (role.inDoubt)
    row["in_doubt"] = true;
  if (!role.copies.empty())
    row["copies"] = texts(role.copies);
}

/// What the file itself says, which is all there is of a model that does not import.
json::Object describeFile(const Model &model, const Dimensions &dimensions,
                          const ParameterPlan &plan, ArrayRef<Unsupported> unsupported) {
  json::Array inputs;
  json::Array outputs;
  json::Array parameters;
  json::Array refused;
  for (ValueId id : model.graph.inputs) {
    json::Object input = describeTensor(
        model.values[id].name, typeName(model.values[id].declared.element), dimensions.axesOf(id));
    input["role"] = graph::purposeNames[static_cast<int>(model.values[id].role.purpose)];
    if (id == dimensions.derivedPositions)
      input["optional"] = true;
    if (!dimensions.emptyInputs.contains(id))
      inputs.push_back(std::move(input));
  }
  for (ValueId id : model.graph.outputs) {
    const DeclaredType &type = model.values[id].declared;
    outputs.push_back(describeTensor(model.values[id].name, typeName(type.element),
                                     type.shape ? &*type.shape : nullptr));
  }
  for (const auto &[id, planned] : plan.initializers) {
    const ValueRecord &value = model.values[id];
    std::vector<Dimensions::Axis> axes(value.data.shape.begin(), value.data.shape.end());
    json::Object parameter = describeTensor(value.name, typeName(value.data.type), &axes);
    parameter["trainable"] = planned.trainable;
    parameter["reason"] = jsonText(planned.reason);
    describeRole(value, planned, parameter);
    parameters.push_back(std::move(parameter));
  }
  for (const auto &[node, reason] : unsupported)
    refused.push_back(json::Object{{"node", jsonText(node ? node->name : "")},
                                   {"op", jsonText(node ? node->op : "")},
                                   {"domain", jsonText(node ? node->domain : "")},
                                   {"reason", jsonText(reason)}});
  json::Object description{{"inputs", std::move(inputs)},
                           {"outputs", std::move(outputs)},
                           {"parameters", std::move(parameters)},
                           {"lost_parameters", texts(model.doubts.lostParameters)},
                           {"unsupported", std::move(refused)},
                           {"unbound_dimensions", texts(dimensions.unbound())},
                           {"warnings", texts(plan.warnings)}};
  if (!model.classes.empty())
    description["classes"] = json::Array(llvm::map_range(model.classes, numberOrText));
  return description;
}

/// For a model whose dimensions have no ranges yet.
void describeSamples(Model &model, const ImportOptions &options, json::Object &description) {
  SampleAxes samples;
  try {
    Trial trial(model, withTrialRanges(model, options));
    trial.translateAll();
    samples = findSampleAxes(trial.translator);
  } catch (const Error &) {
    return; // Other ranges may suit it.
  }
  for (auto [key, ids] :
       {std::pair("inputs", &model.graph.inputs), {"outputs", &model.graph.outputs}})
    for (json::Value &row : *description.getArray(key))
      for (ValueId id : *ids)
        if (json::Object &tensor = *row.getAsObject();
            tensor["name"] == jsonText(model.values[id].name))
          tensor[role::sampleAxis] =
              samples.axes.contains(id) ? json::Value(samples.axes.at(id)) : nullptr;
  if (!samples.evidence.empty())
    description["samples"] = jsonText(samples.evidence);
}

} // namespace

void describeRoles(Operation *op, json::Object &object) {
  for (StringRef key : {role::kind, role::evidence, role::author, role::layout})
    if (StringRef value = textOf(op, key); !value.empty())
      object[key] = jsonText(value);
  if (StringRef samples = textOf(op, role::samples); !samples.empty())
    object["samples"] = jsonText(samples);
  if (auto classes = op->getAttrOfType<ArrayAttr>(role::classes))
    object["classes"] = json::Array(llvm::map_range(classes, [](Attribute name) {
      auto number = dyn_cast<IntegerAttr>(name);
      return number ? json::Value(number.getInt()) : jsonText(cast<StringAttr>(name).getValue());
    }));
  for (StringRef key : {role::table, role::origin})
    if (StringRef value = textOf(op, key); !value.empty())
      object[key.split('.').second] = llvm::cantFail(json::parse(value));
  for (StringRef key : {role::inDoubt, role::needsTwoSamples, role::lossIsSum, role::takesPairs})
    if (op->hasAttr(key)) {
      key.consume_front("graph.");
      object[key] = true;
    }
  if (SmallVector<StringRef> copies = textsOf(op, lineage::copies); !copies.empty())
    object[lineage::copies] = json::Array(llvm::map_range(copies, jsonText));
  if (auto declared = dyn_cast<DeclareOp>(op); declared && declared.getSlot() != Slot::Parameter) {
    object[role::kind] = purposeNames[static_cast<int>(purposeOf(declared))];
    object[role::sampleAxis] = sampleAxisOf(declared);
  }
}

ImportedModel importModel(const std::filesystem::path &path, const ImportOptions &options,
                          MLIRContext &context) {
  return inFile(path.string(), [&] { return import(readModel(path), options, context); });
}

ImportedModel importModel(ArrayRef<std::byte> bytes, const ImportOptions &options,
                          MLIRContext &context) {
  return inFile("the model", [&] { return import(readModel(bytes), options, context); });
}

std::string describeModel(const std::filesystem::path &path, const ImportOptions &options) {
  return inFile(path.string(), [&] {
    Model model = readModel(path);
    edit(model, options);
    Dimensions dimensions(model, options);
    ParameterPlan plan = planParameters(model, options);
    quantize(model, plan, options.quantizedBits);
    std::vector<Unsupported> unsupported = findUnsupported(model, options.partition);
    json::Object description = describeFile(model, dimensions, plan, unsupported);
    if (json::Object table = tableOf(model, options); !table.empty())
      description["table"] = std::move(table);
    try {
      if (unsupported.empty() && dimensions.unbound().empty()) {
        dimensions.requireBound();
        MLIRContext context(MLIRContext::Threading::DISABLED);
        ImportedModel imported = translate(model, plan, dimensions, options, context);
        description["inputs"] = describeDeclared(*imported.module, Slot::Input);
        description["outputs"] = describeDeclared(*imported.module, Slot::Output);
        description["warnings"] = texts(imported.warnings);
        describeRoles(*imported.module, description);
      } else if (unsupported.empty()) {
        describeSamples(model, options, description);
      }
    } catch (const Error &error) {
      description["error"] = jsonText(error.what());
    }
    return llvm::formatv("{0:2}", json::Value(std::move(description))).str();
  });
}

} // namespace gradc
