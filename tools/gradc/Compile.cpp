#include "tools/gradc/CompileFlags.h"
#include "tools/gradc/Depfile.h"
#include "tools/gradc/Destinations.h"
#include "tools/gradc/Summary.h"
#include "tools/gradc/Toolchain.h"

#include <algorithm>
#include <iostream>

namespace gradc::cli {
namespace {

void run(const Arguments &arguments) {
  // In the order of Stage.
  const auto stage = arguments.choice("emit", {"graph", "kernels", "plan", "llvm", "asm", "ptx"});
  const std::string folder = stage ? "" : arguments.required("o");
  if (stage && arguments.has("depfile"))
    throw UsageError("give --emit or --depfile, not both");
  const CompileOptions options = compileOptions(arguments);
  requireCompiler();
  if (stage) {
    emit(arguments.operand, options, static_cast<Stage>(*stage), std::cout);
    return;
  }
  if (const auto depfile = arguments.text("depfile")) {
    Destinations destinations;
    destinations.read({arguments.operand});
    destinations.read(arguments.all("const"));
    destinations.readCompiled(std::filesystem::path(folder) / options.name);
    destinations.add(*depfile, FileKind::Depfile);
  }
  std::vector<std::filesystem::path> sources =
      compileAndReport(arguments.operand, folder, options).sources;
  if (const auto depfile = arguments.text("depfile")) {
    std::ranges::copy(arguments.all("const"), std::back_inserter(sources));
    writeDepfile(*depfile, std::filesystem::path(folder) / (options.name + ".o"), sources);
  }
  noteParameters(CompiledFolder(folder, options.name));
}

} // namespace

Command compileCommand() {
  const FlagGroup own{
      "",
      {{"o", "DIR", "The folder to write"},
       {"name", "NAME", "The stem of the files and the prefix of the symbol (default: model)"},
       {"depfile", "FILE", "Write a rule for Make or Ninja with every file that was read"},
       {"emit", "STAGE", "Print graph, kernels, plan, llvm, asm or ptx, and write nothing"}}};
  return {"compile",
          "MODEL.onnx -o DIR",
          "Compile a model into an object file, a header and its initial weights",
          "gradc compile net.onnx -o net --loss cross-entropy --dim batch=1..64",
          {own, importFlags(), lossFlags(), targetFlags()},
          run};
}

} // namespace gradc::cli
