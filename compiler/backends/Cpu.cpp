#include "codegen/cpu/Generate.h"
#include "compiler/backends/Backend.h"
#include "passes/graph/Pipelines.h"
#include "passes/plan/Passes.h"

using namespace mlir;

namespace gradc {
namespace {

class CpuBackend : public Backend {
public:
  explicit CpuBackend(const CompileOptions &options)
      : Backend(codegen::cpu::Target::find(options.target.triple, options.target.cpu)),
        bfloat16(options.bfloat16), disabledPasses(options.disabledPasses) {}

  StringRef name() const override { return "cpu"; }
  std::optional<std::string> deviceArchitecture() const override { return std::nullopt; }

  graph::TargetFacts facts() const override { return {.slowDenormals = !host.flushesDenormals}; }

  void addPasses(Hook hook, OpPassManager &passes) const override {
    // Winograd's transforms need the precision of float32, and in bfloat16 the products keep narrow
    // copies of what would be repeated.
    if (bfloat16)
      return;
    if (hook == Hook::Convolutions)
      graph::addOptionalPass(passes, plan::createWinograd(), disabledPasses);
    if (hook == Hook::Contractions)
      graph::addOptionalPass(passes, plan::createRepeatActivations(), disabledPasses);
  }

  int64_t workerBytes(ModuleOp plan) const override {
    return codegen::cpu::workerBytes(plan, host);
  }

  std::string generate(ModuleOp plan, const codegen::ProgramFacts &program,
                       codegen::Format format) const override {
    return codegen::cpu::generate(plan, codegen::Interface(plan), host, program, format);
  }

private:
  bool bfloat16;
  std::vector<std::string> disabledPasses;
};

} // namespace

std::unique_ptr<Backend> createCpuBackend(const CompileOptions &options) {
  return std::make_unique<CpuBackend>(options);
}

} // namespace gradc
