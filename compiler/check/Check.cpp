#include "compiler/Check.h"

#include "compiler/Pipeline.h"
#include "compiler/check/Comparison.h"
#include "compiler/check/NativeProgram.h"
#include "compiler/check/Samples.h"
#include "passes/graph/Passes.h"

#include <llvm/ADT/MapVector.h>
#include <llvm/ADT/ScopeExit.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/SaveAndRestore.h>

using namespace mlir;
using namespace gradc::graph;
using namespace gradc::interpreter;

namespace gradc::checking {
namespace {

using Verdict = CheckFinding::Verdict;

constexpr double bfloat16Step = 0x1p-7;

/// The spacing of the coarsest half-precision type in a module, or 0.
double halfPrecisionStep(ModuleOp module) {
  double step = 0;
  module.walk([&](Operation *op) {
    for (Type type : op->getResultTypes())
      step = std::max(step, elementOf(type).isBF16()  ? bfloat16Step
                            : elementOf(type).isF16() ? 0x1p-10
                                                      : 0);
  });
  return step;
}

std::string describe(const Dimensions &dimensions) {
  std::string text;
  for (const auto &[name, extent] : dimensions)
    text += (text.empty() ? " at " : ", ") + name + "=" + std::to_string(extent);
  return text;
}

/// Whether this is where one node hands a computed value to another.
bool leavesItsNode(Value value) {
  return !isa<ReadOp, ConstantOp, DimOp, IotaOp, BroadcastOp>(value.getDefiningOp()) &&
         llvm::any_of(value.getUsers(), [&](Operation *user) {
           return isa<WriteOp>(user) || user->getLoc() != value.getLoc();
         });
}

/// Leaves just this entry, and makes it write the result of each node and of its gradient.
llvm::MapVector<StringRef, Location> exposeNodes(EntryOp entry) {
  for (EntryOp other : llvm::make_early_inc_range(entry->getBlock()->getOps<EntryOp>()))
    if (other != entry)
      other.erase();
  entry.walk([](CutOp cut) { cut.erase(); });
  SmallVector<Value> results;
  for (Operation &op : *entry.getBody())
    llvm::append_range(results, llvm::make_filter_range(op.getResults(), leavesItsNode));

  llvm::MapVector<StringRef, Location> nodes;
  OpBuilder outside(entry);
  for (Value result : results) {
    auto output = DeclareOp::create(outside, result.getLoc(), Slot::Output,
                                    "check/" + std::to_string(nodes.size()), result.getType());
    graph::Builder b(result.getLoc(), entry.getContext());
    b.setInsertionPointAfterValue(result);
    b.write(Slot::Output, output.getName(), b(result));
    nodes.insert({output.getName(), result.getLoc()});
  }
  return nodes;
}

class Checker {
public:
  Checker(const std::filesystem::path &path, const CompileOptions &compileOptions,
          const CheckOptions &options)
      : pipeline(path, compileOptions), imported(pipeline.import()), options(options),
        trained(imported.module->clone()) {
    pipeline.addTraining(*trained);
    const TrainingOptions &training = compileOptions.training;
    pipeline.run(*imported.module, [&](OpPassManager &passes) {
      passes.addPass(createStabilizeLogs());
      passes.addPass(
          createAddLoss({llvm::to_vector(training.losses), llvm::to_vector(training.lossOptions)}));
    });
    model = findEntry(*imported.module, "model");
    halfStep = compileOptions.bfloat16 ? bfloat16Step : halfPrecisionStep(*imported.module);
    trained->walk([&](EmbeddingGradOp op) { hasSparseUpdates |= op.getSparse(); });
  }

  CheckReport run() {
    Samples samples(*trained, imported.weights, options);
    std::vector<Dimensions> choices = samples.chooseDimensions();
    NativeProgram program = compile(*trained);
    StringRef mainGradient = findEntry(*trained, "train") ? "train" : "partial";
    for (const Dimensions &dimensions : choices) {
      // The interpreter is slow, so only the smallest choice goes through every entry.
      bool thorough = dimensions == choices.back();
      Call call = samples.makeCall(model, dimensions);
      for (EntryOp entry : trained->getOps<EntryOp>())
        if (report.passed &&
            (thorough || entry.getSymName() == "infer" || entry.getSymName() == mainGradient))
          compareEntry(program, entry, call);
      if (report.passed && thorough)
        compareWithDifferences(call);
    }
    report.warnings = pipeline.warnings;
    return report;
  }

private:
  NativeProgram compile(ModuleOp module) {
    SmallString<128> folder;
    if (std::error_code error = llvm::sys::fs::createUniqueDirectory("gradc-check", folder))
      throw Error("cannot make a temporary folder: " + error.message());
    llvm::scope_exit remove([&] { std::ignore = llvm::sys::fs::remove_directories(folder); });
    std::filesystem::path library = std::filesystem::path(folder.c_str()) / "check.so";
    OwningOpRef<ModuleOp> lowered = module.clone();
    pipeline.buildLibrary(*lowered, library);
    return {library, pipeline.options.name};
  }

  void add(Verdict verdict, std::string text) {
    report.findings.push_back({verdict, std::move(text)});
    report.passed = verdict != Verdict::Differs;
  }

  /// A sparse update may leave alone a row that has no gradient, which the interpreter's does not.
  void keepUntouchedRows(Slots &expected, const Slots &actual, const Call &call) const {
    Slots gradients = interpreter::run(findEntry(*trained, "train"), call);
    for (auto &[name, array] : expected) {
      auto gradient = gradients.find({Slot::Gradient, name.second});
      if (gradient == gradients.end() || array.rank() != 2 || !call.slots.contains(name))
        continue;
      const Array &before = call.slots.at(name);
      for (int64_t first = 0; first < array.size(); first += array.shape[1]) {
        auto isUntouched = [&](int64_t i) {
          return gradient->second.number(i) == 0 && actual.at(name).number(i) == before.number(i);
        };
        if (llvm::all_of(llvm::seq(first, first + array.shape[1]), isUntouched))
          std::copy_n(&before.cells[first], array.shape[1], &array.cells[first]);
      }
    }
  }

  Comparison compareRuns(const Slots &actual, EntryOp reference, Call &call) const {
    auto interpret = [&](Precision precision) {
      llvm::SaveAndRestore chosen(call.precision, precision);
      Slots slots = interpreter::run(reference, call);
      std::erase_if(slots, [&](const auto &slot) { return !actual.contains(slot.first); });
      if (hasSparseUpdates && reference.getSymName().starts_with("step"))
        keepUntouchedRows(slots, actual, call);
      return slots;
    };
    return compare(
        actual, interpret(Precision::Float64), [&] { return interpret(Precision::AsTyped); },
        std::max(options.tolerance, 4 * halfStep),
        reference.getSymName() == "partial" ? call.slots : Slots());
  }

  void compareEntry(const NativeProgram &program, EntryOp entry, Call &call) {
    Slots actual = program.run(entry, call);
    if (actual.empty())
      return;
    // Inference is compared with the model as imported, which puts the graph passes to the test
    // too.
    bool infers = entry.getSymName() == "infer";
    llvm::SaveAndRestore mode(call.slots.at({Slot::Setting, "training"}).cells[0].integer,
                              int64_t{!infers});
    Comparison comparison = compareRuns(actual, infers ? model : entry, call);
    std::string subject = entry.getSymName().str() + describe(call.dimensions) + ": ";
    if (comparison.differing.empty())
      add(Verdict::Agrees,
          subject + llvm::formatv("largest relative error {0:e1}", comparison.largestError).str());
    else
      add(Verdict::Differs, subject + comparison.detail + "; " + findFirstNode(entry, call));
  }

  std::string findFirstNode(EntryOp entry, Call &call) {
    OwningOpRef<ModuleOp> module = trained->clone();
    EntryOp exposed = findEntry(*module, entry.getSymName());
    llvm::MapVector<StringRef, Location> nodes = exposeNodes(exposed);
    Comparison comparison = compareRuns(compile(*module).run(exposed, call), exposed, call);
    std::set<SlotName> differing(comparison.differing.begin(), comparison.differing.end());
    for (auto [output, location] : nodes)
      if (differing.contains({Slot::Output, output.str()}))
        return "the first node that differs is '" + llvm::join(nodesAt(location), "', '") + "'";
    return "no node differs once each result is stored, so the fault lies in how they are fused";
  }

  void compareWithDifferences(const Call &call) {
    EntryOp partial = findEntry(*trained, "partial");
    if (!partial)
      return;
    // The constants in the gradient rules are rounded to their type.
    Slopes slopes = compareSlopes(model, partial, call, std::max(1e-5, 4 * halfStep));
    std::string subject = "finite differences" + describe(call.dimensions) + ": ";
    std::string figures = llvm::formatv("the slope is {0:e6}, and the gradients give {1:e6}",
                                        slopes.measured, slopes.derived);
    if (!slopes.compared)
      add(Verdict::Skipped, subject + "no parameter or input has a finite gradient");
    else if (slopes.agree)
      add(Verdict::Agrees, subject + figures);
    else
      add(Verdict::Differs,
          subject + figures +
              (slopes.culprit.empty() ? "" : "; that of '" + slopes.culprit + "' is wrong"));
  }

  Pipeline pipeline;
  ImportedModel imported;
  const CheckOptions &options;
  OwningOpRef<ModuleOp> trained;
  /// As imported, with only finite logarithms and the loss added.
  EntryOp model;
  double halfStep = 0;
  bool hasSparseUpdates = false;
  CheckReport report;
};

} // namespace
} // namespace gradc::checking

gradc::CheckReport gradc::check(const std::filesystem::path &model,
                                const CompileOptions &compileOptions, const CheckOptions &options) {
  if (compileOptions.target.cuda)
    throw Error("check runs code on the CPU; tools/gpu-check checks a CUDA device");
  if (compileOptions.import.partition)
    throw Error("check cannot call the host; drop --partition, and check the rest of the model");
  return checking::Checker(model, compileOptions, options).run();
}
