#include "compiler/Compiler.h"

#include "codegen/Descriptor.h"
#include "codegen/Header.h"
#include "compiler/Files.h"
#include "compiler/LocatedError.h"
#include "compiler/Manifest.h"
#include "compiler/Replacing.h"
#include "compiler/WeightsFile.h"
#include "support/Clock.h"
#include "support/Triple.h"

#include <llvm/Support/raw_os_ostream.h>

using namespace mlir;
using gradc::codegen::Interface;

namespace gradc {
namespace {

/// Runs stages of passes. The error of one that fails gets the model and its node as the culprit.
template <typename Stages>
auto locatingErrors(Pipeline &pipeline, Stages stages) {
  std::optional<std::vector<std::string>> nodes;
  ScopedDiagnosticHandler watcher(&pipeline.context, [&](Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() == DiagnosticSeverity::Error && !nodes)
      nodes = nodesAt(diagnostic.getLocation());
    return failure(); // The pipeline's own handler comes next.
  });
  try {
    return stages();
  } catch (const Error &error) {
    StringRef message = error.what();
    if (!nodes || !message.consume_front(pipeline.model.string() + ": "))
      throw;
    throw LocatedError({.file = pipeline.model, .node = nodes->empty() ? "" : nodes->front()},
                       message.str());
  }
}

} // namespace

CompileReport compile(const std::filesystem::path &model, const std::filesystem::path &folder,
                      const CompileOptions &options) {
  const double start = now();
  Pipeline pipeline(model, options);
  ImportedModel imported = pipeline.import();
  ModuleOp module = *imported.module;
  std::string object = locatingErrors(pipeline, [&] {
    pipeline.addTraining(module);
    noteDigests(module, imported.weights);
    pipeline.plan(module);
    module->setAttr(codegen::descriptionAttribute,
                    StringAttr::get(module.getContext(), writeDescription(module, pipeline)));
    return pipeline.generate(module, codegen::Format::Object);
  });
  Interface interface(module);

  StagedFolder files(folder);
  std::filesystem::path objectPath = files.add(options.name + ".o");
  writeFile(objectPath, object);
  if (rt::hasSharedLibrary(pipeline.backend->host.triple))
    linkLibrary(objectPath, files.add(options.name + ".so"));
  else if (holdsSharedLibrary(folder, options.name))
    files.drop(options.name + ".so");
  writeFile(files.add(options.name + ".h"), writeHeader(interface, options.name));
  writeWeights(files.add(options.name + ".safetensors"), module, imported.weights,
               options.import.lora);
  writeFile(files.add(options.name + ".export"), imported.exportTemplate);
  writeFile(files.add(options.name + ".json"),
            writeManifest(module, interface, pipeline,
                          digestsOf(objectPath.parent_path(), options.name)));
  requireReplaceable(folder, objectPath.parent_path(), options.name, imported.files);
  files.commit();

  CompileReport report;
  report.kernels = static_cast<int64_t>(llvm::range_size(module.getOps<plan::KernelOp>()));
  report.seconds = now() - start;
  report.sources = imported.files;
  report.warnings = pipeline.warnings;
  return report;
}

void emit(const std::filesystem::path &model, const CompileOptions &options, Stage stage,
          std::ostream &out) {
  if (stage == Stage::Ptx && !options.target.cuda)
    throw Error("--emit ptx needs --target cuda");
  Pipeline pipeline(model, options);
  ImportedModel imported = pipeline.import();
  ModuleOp module = *imported.module;
  pipeline.addTraining(module);
  if (stage == Stage::Kernels)
    pipeline.formKernels(module);
  else if (stage >= Stage::Plan)
    pipeline.plan(module);

  llvm::raw_os_ostream stream(out);
  if (stage <= Stage::Plan)
    module.print(stream);
  else
    stream << pipeline.generate(module, stage == Stage::Llvm ? codegen::Format::Llvm
                                                             : codegen::Format::Assembly);
}

std::string inspectModel(const std::filesystem::path &model, const ImportOptions &options) {
  return describeModel(model, options);
}

} // namespace gradc
