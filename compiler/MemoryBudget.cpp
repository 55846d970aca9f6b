#include "compiler/MemoryBudget.h"

#include "codegen/Descriptor.h"
#include "dialects/graph/Scalars.h"
#include "passes/graph/Passes.h"
#include "passes/plan/Passes.h"
#include "passes/plan/recompute/Recompute.h"
#include "passes/plan/weights/Fetching.h"

#include <gradc/abi.h>
#include <mlir/Pass/PassManager.h>

using namespace mlir;
using gradc::graph::maxBytes;
using gradc::graph::Slot;

namespace gradc {
namespace {

constexpr int64_t kibibyte = 1024, mebibyte = 1024 * kibibyte;

constexpr StringLiteral dataBytesAttribute = "plan.budget_for_data";
constexpr StringLiteral holdsOutputsAttribute = "plan.budget_holds_outputs";

/// What a program with the runtime and the training library takes before it has a model, with room
/// for the code of the model's kernels and for the pages of a batch's data.
constexpr int64_t processBytes = 14 * mebibyte;
constexpr int64_t stackBytes = 256 * kibibyte;
/// Its entries in the tables of the object, the runtime and a checkpoint.
constexpr int64_t bytesForEachParameter = 2 * kibibyte;
/// Saving and loading go through a mapped weight in pieces, each with the huge pages around it.
constexpr int64_t streamedBytes = 5 * mebibyte;
/// The default of gradc_options.accumulated_steps.
constexpr int64_t accumulatedSteps = 16;

/// For data that is not mapped and for the order of the samples, besides what is left over. It
/// grows with the budget, since the workspace would otherwise take all of a larger one.
int64_t dataBytesIn(int64_t budget) { return std::max(budget / 64, mebibyte); }

/// The smallest budget with room for these bytes and its data.
int64_t budgetFor(int64_t bytes) {
  int64_t budget = bytes;
  while (budget < bytes + dataBytesIn(budget))
    budget = bytes + dataBytesIn(budget);
  return budget;
}

int64_t bytesOfAll(ModuleOp module, Slot slot) {
  int64_t bytes = 0;
  for (graph::DeclareOp tensor : declarationsOf(module, slot))
    bytes += maxBytes(tensor.getType());
  return bytes;
}

/// With its optimizer's state and its stored gradient, which clipping and accumulation need.
int64_t bytesFor(graph::DeclareOp parameter, int64_t moments) {
  int64_t bytes = maxBytes(parameter.getType());
  if (parameter->hasAttr(plan::mappedMark))
    return 0;
  if (!parameter.getDifferentiable())
    return parameter.getStatistic() ? 3 * bytes : bytes;
  std::optional<uint64_t> touched = parameter.getMaxRows();
  if (!touched)
    return (2 + moments) * bytes;
  int64_t rows = std::max<int64_t>(parameter.getType().getDimSize(0), 1);
  auto most = static_cast<int64_t>(*touched);
  return ((1 + moments) * bytes) +
         ((most + std::clamp(rows, most, most * accumulatedSteps)) * ((bytes / rows) + 8));
}

/// All that is resident throughout, but for the workspace and the mapped weights.
int64_t fixedBytes(const Pipeline &pipeline, ModuleOp module) {
  std::string optimizer = pipeline.optimizer();
  int64_t moments = optimizer == "none" ? 0 : optimizer == "sgd" ? 1 : 2;
  int64_t bytes = processBytes + (pipeline.budgetThreads() * stackBytes);
  for (graph::DeclareOp parameter : declarationsOf(module, Slot::Parameter))
    bytes += bytesForEachParameter + bytesFor(parameter, moments);
  // Training and evaluation each have a batch, its decoded pictures, and the next ones. With
  // several losses the runtime keeps those that it accumulates.
  int64_t batches = 6 + (graph::lossPartCount(module) == 0 ? 0 : accumulatedSteps);
  // Features pass through two buffers on their way to the trainer's own.
  return bytes + (batches * bytesOfAll(module, Slot::Input)) +
         (3 * bytesOfAll(module, Slot::Features));
}

int64_t mappedBytes(ModuleOp module) {
  int64_t bytes = 0;
  for (graph::DeclareOp parameter : declarationsOf(module, Slot::Parameter))
    bytes += parameter->hasAttr(plan::mappedMark) ? maxBytes(parameter.getType()) : 0;
  return bytes;
}

class Fitter {
public:
  Fitter(Pipeline &pipeline, ModuleOp module, bool holdsOutputs)
      : pipeline(pipeline), module(module), symbols(module), fetching(module),
        budget(*pipeline.options.training.memoryBudget), holdsOutputs(holdsOutputs) {
    for (auto entry : module.getOps<plan::EntryOp>())
      if (StringRef name = entry.getSymName(); plan::isTheStep(name, symbols) ||
                                               name.starts_with("evaluate_") ||
                                               (holdsOutputs && name == "evaluate"))
        entries.push_back(entry);
  }

  /// Returns the smallest budget that gives this plan, which may be more than there is.
  int64_t fit() {
    int64_t fixed = fixedBytes(pipeline, module) + dataBytesIn(budget);
    // Beside the caller's there are the trainer's spare ones, or the gradients of the caller's
    // loss.
    if (holdsOutputs)
      fixed += 2 * bytesOfAll(module, Slot::Output);
    int64_t weights = mappedBytes(module);
    int64_t reserve = weights == 0 ? 0 : streamedBytes;

    planMemory();
    int64_t all = fixed + weights + reserve + threadBytes() + fitEntries(INT64_MAX);
    if (all <= budget) {
      pipeline.fitWorkspace(module);
      return finish(all, weights);
    }

    llvm::for_each(module.getOps<plan::EntryOp>(),
                   [&](plan::EntryOp entry) { fetching.serializeTiles(entry); });
    planMemory();
    int64_t fetched = reserve;
    for (plan::EntryOp entry : entries)
      fetched = std::max(fetched, fetching.residentBytes(entry));
    fixed += fetched + threadBytes();
    if (pipeline.options.training.workspaceBudget <= budget - fixed + threadBytes())
      pipeline.fitWorkspace(module);
    int64_t needed = fixed + fitEntries(budget - fixed);
    if (needed <= budget)
      pipeline.run(module,
                   [](OpPassManager &passes) { passes.addPass(plan::createFetchWeights()); });
    return finish(needed > budget ? std::min(needed, all) : needed, fetched);
  }

private:
  void planMemory() {
    pipeline.run(module, [](OpPassManager &passes) { passes.addPass(plan::createPlanMemory()); });
  }

  int64_t threadBytes() const { return pipeline.bytesOfThreads(module); }

  int64_t fitEntries(int64_t room) {
    int64_t most = 0;
    for (plan::EntryOp entry : entries)
      most = std::max(most, plan::fitWorkspace(entry, symbols, room, /*deep=*/true));
    return most;
  }

  int64_t finish(int64_t needed, int64_t fetched) {
    mlir::Builder b(module);
    module->setAttr(codegen::budgetAttribute,
                    b.getDenseI64ArrayAttr({budget, pipeline.budgetThreads(), fetched}));
    module->setAttr(dataBytesAttribute, b.getI64IntegerAttr(budget - needed + dataBytesIn(budget)));
    module->setAttr(holdsOutputsAttribute, b.getBoolAttr(holdsOutputs));
    return budgetFor(needed - dataBytesIn(budget));
  }

  Pipeline &pipeline;
  ModuleOp module;
  SymbolTable symbols;
  plan::Fetching fetching;
  int64_t budget;
  bool holdsOutputs;
  SmallVector<plan::EntryOp> entries;
};

} // namespace

void fitToMemory(Pipeline &pipeline, ModuleOp module) {
  const TrainingOptions &training = pipeline.options.training;
  bool holdsOutputs = !module.lookupSymbol(graph::lossEntry);
  // An accuracy takes all the logits, which a large vocabulary may leave no room for.
  if (!holdsOutputs && training.losses.size() == 1 &&
      training.losses[0].starts_with("cross-entropy") &&
      bytesOfAll(module, Slot::Output) < *training.memoryBudget) {
    OwningOpRef<ModuleOp> trial = module.clone();
    holdsOutputs = Fitter(pipeline, *trial, /*holdsOutputs=*/true).fit() <= *training.memoryBudget;
  }
  if (int64_t needed = Fitter(pipeline, module, holdsOutputs).fit();
      needed > *training.memoryBudget)
    throw Error(pipeline.model.string() +
                ": the process does not fit the memory budget, whatever is recomputed; the "
                "smallest budget that fits is " +
                std::to_string(needed) +
                " bytes. Smaller dimensions, fewer threads, --lora and --quantize need less");
}

std::optional<llvm::json::Object> describeMemoryBudget(ModuleOp module) {
  auto fields = module->getAttrOfType<DenseI64ArrayAttr>(codegen::budgetAttribute);
  if (!fields)
    return std::nullopt;
  return llvm::json::Object{
      {"bytes", fields[0]},
      {"threads", fields[1]},
      {"fetched_bytes", fields[2]},
      {"data_bytes", module->getAttrOfType<IntegerAttr>(dataBytesAttribute).getInt()},
      {"holds_outputs", module->getAttrOfType<BoolAttr>(holdsOutputsAttribute).getValue()}};
}

} // namespace gradc
