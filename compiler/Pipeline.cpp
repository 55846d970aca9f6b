#include "compiler/Pipeline.h"

#include "codegen/cpu/Backend.h"
#include "codegen/cuda/Backend.h"
#include "codegen/cuda/Ptx.h"
#include "compiler/Files.h"
#include "compiler/LossFiles.h"
#include "compiler/MasterWeights.h"
#include "passes/graph/Passes.h"
#include "passes/graph/Pipelines.h"
#include "passes/plan/Passes.h"

#include <gradc/abi.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Threading.h>
#include <mlir/Transforms/Passes.h>

using namespace mlir;

namespace gradc {
namespace {

/// What `--disable-pass` takes. Results are the same without any of them.
constexpr StringLiteral optionalPasses[] = {"graph-recompose-norms",
                                            "graph-recompose-activations",
                                            "graph-recompose-embeddings",
                                            "graph-recompose-attention",
                                            "graph-fuse-output-loss",
                                            "graph-fuse-scaled-sum",
                                            "graph-join-products",
                                            "plan-lower-embeddings",
                                            "plan-stream-attention",
                                            "plan-tile-attention",
                                            "plan-tile-output-loss",
                                            "plan-keep-convolutions",
                                            "plan-winograd",
                                            "plan-repeat-activations"};

constexpr int64_t withBfloat16 = 80;

graph::TrainingSpec specOf(const CompileOptions &options) {
  const TrainingOptions &training = options.training;
  return {training.losses,      training.lossOptions,      training.optimizer,
          training.forwardOnly, training.sparseEmbeddings, options.disabledPasses,
          options.bfloat16,     options.target.cuda};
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

codegen::cpu::Target hostOf(const TargetOptions &target) {
  // Code that only starts kernels gains nothing from this processor's extensions.
  return codegen::cpu::Target::find(target.triple,
                                    target.cuda && target.cpu.empty() ? "generic" : target.cpu);
}

int64_t capabilityOf(const CompileOptions &options) {
  const TargetOptions &target = options.target;
  if (!target.cuda && !target.cudaArchitecture.empty())
    throw Error("--cuda-arch needs --target cuda");
  if (!target.cuda)
    return 0;

  int64_t capability = codegen::cuda::capabilityOf(target.cudaArchitecture);
  if (!options.bfloat16 || capability >= withBfloat16)
    return capability;
  if (!target.cudaArchitecture.empty())
    throw Error("--precision bf16 needs --cuda-arch sm_80 or later");
  return withBfloat16;
}

/// The part of the workspace that the runtime sets aside for its threads.
int64_t bytesOfThreads(ModuleOp plan, const codegen::cpu::Target &host,
                       const TrainingOptions &training) {
  int64_t threads = training.budgetThreads != 0
                        ? training.budgetThreads
                        : llvm::hardware_concurrency().compute_thread_count();
  int64_t each = codegen::cpu::workerBytes(plan, codegen::Interface(plan), host);
  return threads * llvm::alignTo(each, 2 * GRADC_ABI_ALIGNMENT);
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
    : model(std::move(model)), options(std::move(options)), host(hostOf(this->options.target)),
      capability(capabilityOf(this->options)) {
  checkName(this->options.name);
  checkDisabledPasses(this->options);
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
  run(module, [&](OpPassManager &passes) { buildTrainingPipeline(passes, specOf(options)); });
}

void Pipeline::formKernels(ModuleOp module) {
  bool device = options.target.cuda;
  run(module, [&](OpPassManager &passes) {
    graph::addOptionalPass(passes, plan::createLowerEmbeddings({device}), options.disabledPasses);
    if (device)
      graph::addOptionalPass(
          passes, plan::createStreamAttention({options.bfloat16, capability >= withBfloat16}),
          options.disabledPasses);
    graph::addOptionalPass(passes, plan::createTileAttention({device}), options.disabledPasses);
    graph::addOptionalPass(passes, plan::createTileOutputLoss({device}), options.disabledPasses);
    graph::buildDecompositionPipeline(passes);
    // The second round sees as one the conversions that the first has brought together.
    for (int round = 0; device && round < 2; ++round) {
      passes.addPass(plan::createSinkConcats());
      passes.addPass(graph::createSimplify());
    }
    passes.addPass(plan::createChooseLayouts({device}));
    // Its transforms need the precision of float32, and a device's library has its own ways.
    if (!device && !options.bfloat16)
      graph::addOptionalPass(passes, plan::createWinograd(), options.disabledPasses);
    if (device)
      graph::addOptionalPass(passes, plan::createKeepConvolutions(), options.disabledPasses);
    passes.addPass(plan::createLowerConvolutions({device}));
    passes.addPass(createCSEPass());
    // In bfloat16 the products keep narrow copies, and a device would pay a launch for each repeat.
    if (!device && !options.bfloat16)
      graph::addOptionalPass(passes, plan::createRepeatActivations(), options.disabledPasses);
    passes.addPass(plan::createWidenWeights({device}));
    if (options.bfloat16)
      passes.addPass(plan::createNarrowProducts({device}));
    if (device)
      passes.addPass(plan::createFormProducts());
    passes.addPass(plan::createFuse({device}));
    if (device && !options.training.workspaceBudget)
      passes.addPass(plan::createGatherUpdates());
  });
}

void Pipeline::planMemory(ModuleOp module) {
  run(module, [&](OpPassManager &passes) { passes.addPass(plan::createPlanMemory()); });
  if (std::optional<int64_t> budget = options.training.workspaceBudget) {
    int64_t reserved = options.target.cuda ? 0 : bytesOfThreads(module, host, options.training);
    run(module,
        [&](OpPassManager &passes) { passes.addPass(plan::createRecompute({*budget, reserved})); });
  }
}

std::string Pipeline::generate(ModuleOp module, codegen::Format format) {
  codegen::Interface interface(module);
  codegen::ProgramFacts facts{options.name, optimizer()};
  return options.target.cuda
             ? codegen::cuda::generate(module, interface, host, capability, facts, format)
             : codegen::cpu::generate(module, interface, host, facts, format);
}

void Pipeline::buildLibrary(ModuleOp module, const std::filesystem::path &library) {
  formKernels(module);
  planMemory(module);
  std::filesystem::path object = std::filesystem::path(library).replace_extension(".o");
  writeFile(object, generate(module, codegen::Format::Object));
  linkLibrary(object, library);
}

} // namespace gradc
