#include "compiler/Pipeline.h"

#include "compiler/Files.h"
#include "compiler/LossFiles.h"
#include "compiler/MasterWeights.h"
#include "compiler/MemoryBudget.h"
#include "compiler/WeightsFile.h"
#include "passes/graph/Passes.h"
#include "passes/graph/Pipelines.h"
#include "passes/plan/Passes.h"
#include "passes/plan/Pipelines.h"
#include "support/Triple.h"

#include <gradc/abi.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Threading.h>
#include <mlir/Pass/PassManager.h>

using namespace mlir;

namespace gradc {
namespace {

/// What `--disable-pass` takes. Results are the same without any of them.
constexpr StringLiteral optionalPasses[] = {
    "graph-recompose-norms",     "graph-recompose-activations", "graph-recompose-embeddings",
    "graph-recompose-attention", "graph-fuse-output-loss",      "graph-find-prefix",
    "graph-pack-rows",           "graph-fuse-scaled-sum",       "graph-join-products",
    "plan-lower-embeddings",     "plan-stream-attention",       "plan-tile-attention",
    "plan-tile-output-loss",     "plan-keep-convolutions",      "plan-winograd",
    "plan-repeat-activations"};

graph::TrainingSpec specOf(const CompileOptions &options) {
  const TrainingOptions &training = options.training;
  return {training.losses,      training.lossOptions,      training.optimizer,
          training.forwardOnly, training.sparseEmbeddings, options.disabledPasses,
          options.bfloat16};
}

void checkDisabledPasses(const CompileOptions &options) {
  for (const std::string &name : options.disabledPasses) {
    if (!llvm::is_contained(optionalPasses, name))
      throw Error("--disable-pass: '" + name + "' is not one of " +
                  llvm::join(ArrayRef(optionalPasses), ", "));
    if (options.training.sparseEmbeddings && name.ends_with("-embeddings"))
      throw Error("--sparse-embeddings needs the pass " + name + "; leave out one of the flags");
  }
}

bool trainsOutputLayer(ModuleOp module) {
  return module
      .walk([](graph::LinearCrossEntropyGradOp op) {
        return op.getWeightGradient().use_empty() ? WalkResult::advance() : WalkResult::interrupt();
      })
      .wasInterrupted();
}

void checkName(StringRef name) {
  if (name.empty() || llvm::isDigit(name.front()) ||
      !llvm::all_of(name, [](char c) { return llvm::isAlnum(c) || c == '_'; }))
    throw Error("the name '" + name.str() +
                "' is not a C identifier; give --name letters, digits and underscores");
}

} // namespace

std::vector<std::string> nodesAt(Location location) {
  std::vector<std::string> names;
  location->walk([&](Location inner) {
    if (auto named = dyn_cast<NameLoc>(inner); named && !llvm::is_contained(names, named.getName()))
      names.push_back(named.getName().str());
    return WalkResult::advance();
  });
  return names;
}

Pipeline::Pipeline(std::filesystem::path model, CompileOptions options)
    : model(std::move(model)), options(std::move(options)),
      backend(Backend::create(this->options)) {
  checkName(this->options.name);
  checkDisabledPasses(this->options);
  if (this->options.training.memoryBudget && !backend->facts().hostReadsMemory)
    throw Error("--memory-budget bounds the memory of the host; for a GPU give --workspace-budget");
  context.loadDialect<graph::GraphDialect>();
  context.printOpOnDiagnostic(false);
  context.getDiagEngine().registerHandler([this](Diagnostic &diagnostic) {
    std::vector<std::string> nodes = nodesAt(diagnostic.getLocation());
    std::string text = (nodes.empty() ? "" : "node '" + nodes.front() + "': ") + diagnostic.str();
    if (diagnostic.getSeverity() == DiagnosticSeverity::Warning &&
        !llvm::is_contained(warnings, text))
      warnings.push_back(text);
    if (diagnostic.getSeverity() == DiagnosticSeverity::Error && firstError.empty())
      firstError = text;
  });
}

std::string Pipeline::optimizer() const { return specOf(options).resolvedOptimizer(); }

void Pipeline::run(ModuleOp module, function_ref<void(OpPassManager &)> addPasses) {
  PassManager passes(&context);
  addPasses(passes);
  if (failed(passes.run(module)))
    throw Error(model.string() + ": " + std::exchange(firstError, ""));
}

ImportedModel Pipeline::import() {
  ImportOptions importing = options.import;
  for (StringRef loss : options.training.losses) {
    // A name may have a colon of its own, or a weight may follow it.
    auto addName = [&](std::vector<std::string> &names) {
      llvm::append_values(names, loss.str(), loss.rsplit(':').first.str());
    };
    if (loss.consume_front("output:"))
      addName(importing.combiningOutputs);
    else if (importing.standardizeInputs &&
             (loss.consume_front("mse@") || loss.consume_front("l1@")))
      addName(importing.standardizedOutputs);
    else if (importing.standardizeInputs && (loss == "mse" || loss == "l1"))
      importing.standardizeOutput = true;
  }
  ImportedModel imported = importModel(model, importing, context);
  joinLossFiles(imported, options.training.losses);
  if (!options.training.forwardOnly)
    keepMasterWeights(imported);
  llvm::append_range(warnings, imported.warnings);
  return imported;
}

void Pipeline::addTraining(ModuleOp module) {
  setTarget(module, backend->facts());
  graph::TrainingSpec spec = specOf(options);
  spec.addOwnPasses = backend->ownPasses();
  run(module, [&](OpPassManager &passes) { buildTrainingPipeline(passes, spec); });
}

void Pipeline::formKernels(ModuleOp module, bool keepLogits) {
  run(module, [&](OpPassManager &passes) {
    plan::buildKernelPipeline(
        passes, {options.bfloat16, options.disabledPasses, backend->ownPasses(), keepLogits});
  });
}

int64_t Pipeline::budgetThreads() const {
  int64_t given = options.training.budgetThreads;
  return given != 0 ? given : llvm::hardware_concurrency().compute_thread_count();
}

int64_t Pipeline::bytesOfThreads(ModuleOp plan) const {
  return budgetThreads() * llvm::alignTo(backend->workerBytes(plan), 2 * GRADC_ABI_ALIGNMENT);
}

void Pipeline::fitWorkspace(ModuleOp module) {
  if (std::optional<int64_t> budget = options.training.workspaceBudget)
    run(module, [&](OpPassManager &passes) {
      passes.addPass(plan::createRecompute({*budget, bytesOfThreads(module)}));
    });
}

void Pipeline::planMemory(ModuleOp module) {
  if (backend->facts().hostReadsMemory)
    markMappedWeights(module, /*always=*/options.training.memoryBudget.has_value());
  if (options.training.memoryBudget)
    return fitToMemory(*this, module);
  run(module, [&](OpPassManager &passes) { passes.addPass(plan::createPlanMemory()); });
  fitWorkspace(module);
}

void Pipeline::plan(ModuleOp module) {
  // Computing logits twice rounds differently, so it is a budget's last resort.
  OwningOpRef<ModuleOp> leaner;
  if (options.training.workspaceBudget && trainsOutputLayer(module))
    leaner = module.clone();
  formKernels(module);
  try {
    planMemory(module);
  } catch (const Error &) {
    if (!leaner)
      throw;
    module.getBodyRegion().takeBody(leaner->getBodyRegion());
    module->setAttrs((*leaner)->getAttrDictionary());
    formKernels(module, /*keepLogits=*/false);
    planMemory(module);
  }
}

std::string Pipeline::generate(ModuleOp module, codegen::Format format) {
  return backend->generate(module, {options.name, optimizer()}, format);
}

void Pipeline::buildLibrary(ModuleOp module, const std::filesystem::path &library) {
  if (!rt::hasSharedLibrary(backend->host.triple))
    throw Error("code for " + backend->host.triple +
                " cannot run on this machine: leave out --triple");
  plan(module);
  std::filesystem::path object = std::filesystem::path(library).replace_extension(".o");
  writeFile(object, generate(module, codegen::Format::Object));
  linkLibrary(object, library);
}

} // namespace gradc
