// All that differs between kinds of machine, from the first pass to the object.
#pragma once

#include "codegen/Descriptor.h"
#include "codegen/Lowering.h"
#include "codegen/cpu/Target.h"
#include "compiler/Options.h"
#include "dialects/graph/TargetFacts.h"
#include "passes/Hooks.h"

namespace gradc {

/// A back end takes a composite whole in three steps: its facts say so, one of its passes puts the
/// composite in the form that it takes, and it generates the kernel that fusion makes of that.
class Backend {
public:
  /// Throws gradc::Error for a machine that is not supported.
  static std::unique_ptr<Backend> create(const CompileOptions &options);
  virtual ~Backend() = default;

  /// As `--target` takes it.
  virtual llvm::StringRef name() const = 0;
  /// The oldest device that the code runs on, such as `sm_80`. Nothing if the host runs it all.
  virtual std::optional<std::string> deviceArchitecture() const = 0;

  /// What the shared passes may know of the machine.
  virtual graph::TargetFacts facts() const = 0;
  virtual void addPasses(Hook hook, mlir::OpPassManager &passes) const = 0;
  /// That function, as the pipelines take it.
  AddOwnPasses ownPasses() const { return std::bind_front(&Backend::addPasses, this); }

  /// The workspace that each thread needs for a planned module, besides the shared arenas.
  virtual int64_t workerBytes(mlir::ModuleOp plan) const = 0;
  virtual std::string generate(mlir::ModuleOp plan, const codegen::ProgramFacts &program,
                               codegen::Format format) const = 0;

  /// The processor that runs the partitions.
  const codegen::cpu::Target host;

protected:
  explicit Backend(codegen::cpu::Target host) : host(std::move(host)) {}
};

std::unique_ptr<Backend> createCpuBackend(const CompileOptions &options);
std::unique_ptr<Backend> createCudaBackend(const CompileOptions &options);

} // namespace gradc
