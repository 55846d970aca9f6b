#include "compiler/Manifest.h"

#include "codegen/Work.h"
#include "compiler/JsonText.h"
#include "compiler/MemoryBudget.h"
#include "compiler/MemoryOverTime.h"
#include "dialects/graph/OptionalInputs.h"
#include "dialects/graph/Roles.h"
#include "passes/graph/LossSpec.h"
#include "passes/graph/Scores.h"
#include "runtime/platform/Files.h"
#include "support/Hash.h"

#include <llvm/ADT/StringExtras.h>

using namespace mlir;
namespace json = llvm::json;

namespace gradc {
namespace {

constexpr int manifestVersion = 1;

json::Array listOf(auto &&range, auto describe) {
  json::Array list;
  for (auto &&item : range)
    list.push_back(describe(item));
  return list;
}

json::Object describeTensor(graph::DeclareOp op) {
  json::Object tensor{{"name", jsonText(op.getName())},
                      {"type", graph::elementName(op.getType().getElementType())},
                      {"shape", listOf(graph::shapeOf(op.getType()), [](const graph::Dim &extent) {
                         return extent.isStatic() ? json::Value(extent.constant())
                                                  : jsonText(extent.str());
                       })}};
  if (op.getSlot() == graph::Slot::Parameter) {
    tensor["trainable"] = op.getDifferentiable();
    tensor["reason"] = jsonText(op.getReason().value_or(""));
  } else if (op.getSlot() == graph::Slot::Input) {
    tensor["loss_only"] = op.getLossOnly();
    if (graph::isOptional(op))
      tensor["optional"] = true;
    tensor["has_gradient"] = op.getDifferentiable();
    if (std::optional<uint64_t> limit = op.getIndexLimit())
      tensor["index_limit"] = *limit;
  } else {
    if (op->hasAttr(graph::probabilityAttribute))
      tensor["probability"] = true;
    if (auto axis = op->getAttrOfType<IntegerAttr>(graph::classAxisAttribute))
      tensor["class_axis"] = axis.getInt();
  }
  describeRoles(op, tensor);
  return tensor;
}

json::Object describeEntry(plan::EntryOp entry, const codegen::Interface &interface) {
  auto describePartition = [&](plan::PartitionOp partition) {
    json::Array launches;
    json::Array hostCalls;
    partition.walk([&](Operation *op) {
      if (interface.launches.contains(op))
        launches.push_back(interface.launches.lookup(op));
      if (auto host = dyn_cast<plan::HostOp>(op))
        hostCalls.push_back(json::Object{{"domain", jsonText(host.getDomain())},
                                         {"op", jsonText(host.getOpType())},
                                         {"node", jsonText(host.getNode())},
                                         {"backward", host.getBackward()}});
    });
    return json::Object{
        {"launches", std::move(launches)},
        {"host_calls", std::move(hostCalls)},
        {"backward", partition.getBackward()},
        {"cut", partition.getCut() ? jsonText(*partition.getCut()) : json::Value(nullptr)},
        {"saved_bytes", partition.getSavedBytes().value_or(0)}};
  };
  return json::Object{{"name", entry.getSymName()},
                      {"scratch_bytes", *entry.getScratchBytes()},
                      {"saved_bytes", *entry.getSavedBytes()},
                      {"partitions", listOf(entry.getOps<plan::PartitionOp>(), describePartition)}};
}

json::Array describeLaunches(ModuleOp plan, const codegen::Interface &interface) {
  std::vector<codegen::LaunchWork> all = codegen::estimateWork(plan, interface);
  return listOf(interface.launches, [&](const auto &numbered) {
    auto [op, number] = numbered;
    auto launch = dyn_cast<plan::LaunchOp>(op);
    const codegen::LaunchWork &work = all[number];
    json::Object object{{"kernel", launch ? launch.getKernel() : "tiles"},
                        {"nodes", listOf(nodesAt(op->getLoc()), jsonText)},
                        {"flops", work.most.flops},
                        {"bytes", work.most.bytes}};
    if (work.most.runs > 1)
      object["runs"] = work.most.runs;
    if (work.isBound)
      object["at_most"] = true;
    if (work.extent)
      object["follows"] = json::Object{{"computed", *work.extent},
                                       {"max", work.largestExtent},
                                       {"flops", work.least.flops},
                                       {"bytes", work.least.bytes}};
    return object;
  });
}

/// The options that change what a step computes and that show nowhere else in the manifest, so
/// that a resumed run can tell. Each is empty where it was not given.
json::Object describeOptions(const CompileOptions &options) {
  const ImportOptions &import = options.import;
  auto choice = [](auto index, ArrayRef<const char *> names) { return names[size_t(index)]; };
  auto patterns = [](std::vector<std::string> list) {
    llvm::sort(list);
    return jsonText(llvm::join(list, " "));
  };
  std::vector<std::string> constants, lossFiles, roles;
  for (const ConstantInput &constant : import.constants)
    constants.push_back(rt::concat(constant.name, "#", rt::Hash().add(constant.data).value()));
  for (const std::string &loss : options.training.losses)
    if (StringRef file = graph::lossFileIn(loss); !file.empty())
      lossFiles.push_back(rt::concat("#", rt::Hash().add(rt::Source(file.str()).bytes()).value()));
  for (const auto &[input, role] : import.roles)
    roles.push_back(rt::concat(input, "=", role));
  std::optional<bool> unbiased = import.unbiasedRunningVariance;
  return json::Object{
      {"--batch-norm", choice(import.batchNorm, {"", "train", "frozen"})},
      {"--dropout", choice(import.dropout, {"", "train", "off"})},
      {"--unbiased-running-variance", unbiased ? choice(*unbiased, {"off", "on"}) : ""},
      {"--head", import.head ? choice(import.head->pooling, {"cls", "mean"}) : ""},
      {"--no-decay", patterns(import.noDecay)},
      {"--empty", patterns(import.emptyInputs)},
      {"--role", patterns(roles)},
      {"--const", patterns(constants)},
      {"--loss FILE", patterns(lossFiles)},
      {"--precision", options.bfloat16 ? "bf16" : ""},
      {"--quantize", import.quantizedBits != 0 ? rt::concat("int", import.quantizedBits) : ""},
      {"--sparse-embeddings", options.training.sparseEmbeddings ? "on" : ""}};
}

json::Object describeTraining(ModuleOp plan, const codegen::Interface &interface,
                              const Pipeline &pipeline) {
  const CompileOptions &options = pipeline.options;
  json::Object description{{"optimizer", pipeline.optimizer()},
                           {"losses", listOf(options.training.losses, jsonText)},
                           {"loss_options", listOf(options.training.lossOptions, jsonText)},
                           {"options", describeOptions(options)},
                           {"dimensions", listOf(interface.dimensions,
                                                 [](const graph::DimAtom &symbol) {
                                                   return json::Object{
                                                       {"name", jsonText(symbol.name)},
                                                       {"min", symbol.lower},
                                                       {"max", symbol.upper}};
                                                 })},
                           {"inputs", listOf(interface.inputs, describeTensor)},
                           {"outputs", listOf(interface.outputs, describeTensor)},
                           {"parameters", listOf(interface.parameters, describeTensor)}};
  for (StringRef key : {graph::savings::skipped, graph::savings::whyNotSkipped,
                        graph::savings::cached, graph::savings::whyNotCached})
    if (plan->hasAttr(key))
      description[key.split('.').second] = jsonText(graph::textOf(plan, key));
  if (std::optional<json::Object> budget = describeMemoryBudget(plan))
    description["memory_budget"] = std::move(*budget);
  describeRoles(plan, description);
  return description;
}

} // namespace

std::string writeDescription(ModuleOp plan, const Pipeline &pipeline) {
  return llvm::formatv("{0}",
                       json::Value(describeTraining(plan, codegen::Interface(plan), pipeline)));
}

std::string writeManifest(ModuleOp plan, const codegen::Interface &interface,
                          const Pipeline &pipeline, json::Object digests) {
  const CompileOptions &options = pipeline.options;
  json::Object manifest{
      {"format", "gradc-compiled"},
      {"version", manifestVersion},
      {"name", options.name},
      {"digests", std::move(digests)},
      {"target", pipeline.backend->name()},
      {"cuda_arch", pipeline.backend->deviceArchitecture()},
      {"cpu", pipeline.backend->host.cpuList()},
      {"triple", pipeline.backend->host.triple},
      {"kernels", listOf(plan.getOps<plan::KernelOp>(),
                         [](plan::KernelOp kernel) {
                           return json::Object{{"name", kernel.getSymName()},
                                               {"kind", stringifyEnum(kernel.getKind())}};
                         })},
      {"entries", listOf(plan.getOps<plan::EntryOp>(),
                         [&](plan::EntryOp entry) { return describeEntry(entry, interface); })},
      {"computed",
       listOf(interface.computed,
              [](const graph::DimAtom &symbol) { return jsonText(symbol.shownName()); })},
      {"memory_over_time", describeMemoryOverTime(plan)},
      {"launches", describeLaunches(plan, interface)}};
  for (auto &[key, value] : describeTraining(plan, interface, pipeline))
    manifest[key] = std::move(value);
  return llvm::formatv("{0}\n", json::Value(std::move(manifest)));
}

} // namespace gradc
