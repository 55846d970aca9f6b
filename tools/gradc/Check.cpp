#include "compiler/Check.h"
#include "tools/gradc/CompileFlags.h"
#include "tools/gradc/Console.h"
#include "tools/gradc/Toolchain.h"

#include <algorithm>
#include <array>

namespace gradc::cli {
namespace {

void run(const Arguments &arguments) {
  const CompileOptions compiling = compileOptions(arguments);
  CheckOptions options{.inputs = readNamedTensors(arguments, "inputs")};
  options.seed = arguments.integer("seed", 0).value_or(0);
  options.tolerance = arguments.real("tolerance").value_or(options.tolerance);
  requireCompiler();

  const CheckReport report = check(arguments.operand, compiling, options);
  std::ranges::for_each(report.warnings, warn);
  constexpr std::array verdicts{"ok: ", "DIFFERS: ", "skipped: "}; // In the order of Verdict.
  for (const CheckFinding &finding : report.findings)
    print(verdicts[static_cast<size_t>(finding.verdict)], finding.text);
  if (!report.passed)
    refuse(report.findings.back().text);
}

} // namespace

Command checkCommand() {
  const FlagGroup own{"",
                      {{"inputs", "FILE", "Tensors named as the inputs (default: random ones)"},
                       {"seed", "N", "Selects the random inputs (default: 0)"},
                       {"tolerance", "X", "The relative error allowed (default: 0.001)"}}};
  return {"check",
          "MODEL.onnx",
          "Compare compiled outputs and gradients with the interpreter's",
          "gradc check net.onnx --loss cross-entropy --dim batch=1..64",
          {own, importFlags(), lossFlags(), targetFlags()},
          run};
}

} // namespace gradc::cli
