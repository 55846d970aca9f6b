#include "tools/gradc/CompileFlags.h"
#include "tools/gradc/Summary.h"
#include "tools/gradc/Toolchain.h"

#include <iostream>

namespace gradc::cli {
namespace {

void run(const Arguments &arguments) {
  // In the order of Stage.
  const auto stage = arguments.choice("emit", {"graph", "kernels", "plan", "llvm", "asm", "ptx"});
  const std::string folder = stage ? "" : arguments.required("o");
  const CompileOptions options = compileOptions(arguments);
  requireCompiler();
  if (stage) {
    emit(arguments.operand, options, static_cast<Stage>(*stage), std::cout);
    return;
  }
  compileAndReport(arguments.operand, folder, options);
  noteParameters(CompiledFolder(folder, options.name));
}

} // namespace

Command compileCommand() {
  const FlagGroup own{
      "",
      {{"o", "DIR", "The folder to write"},
       {"name", "NAME", "The stem of the files and the prefix of the symbol (default: model)"},
       {"emit", "STAGE", "Print graph, kernels, plan, llvm, asm or ptx, and write nothing"}}};
  return {"compile",
          "MODEL.onnx -o DIR",
          "Compile a model into an object file, a header and its initial weights",
          "gradc compile net.onnx -o net --loss cross-entropy --dim batch=1..64",
          {own, importFlags(), lossFlags(), targetFlags()},
          run};
}

} // namespace gradc::cli
