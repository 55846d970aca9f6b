// The compiler as a library. Its functions throw gradc::Error for a model or option they refuse.
#pragma once

#include "compiler/Options.h"
#include "dialects/Error.h"

#include <iosfwd>

namespace gradc {

enum class Stage : uint8_t { Graph, Kernels, Plan, Llvm, Assembly, Ptx };

struct CompileReport {
  int64_t kernels = 0;
  double seconds = 0;
  /// Every file that was read: the model, its external data and any loss files.
  std::vector<std::filesystem::path> sources;
  std::vector<std::string> warnings;
};

/// Writes NAME.o, NAME.h, NAME.so, NAME.safetensors and NAME.json into `folder`: all or none.
/// NAME.so is only for Linux.
CompileReport compile(const std::filesystem::path &model, const std::filesystem::path &folder,
                      const CompileOptions &options);

/// Compiles as far as `stage` and prints it.
void emit(const std::filesystem::path &model, const CompileOptions &options, Stage stage,
          std::ostream &out);

/// Describes a model as JSON, also one with unbound dimensions or unsupported nodes.
std::string inspectModel(const std::filesystem::path &model, const ImportOptions &options);

} // namespace gradc
