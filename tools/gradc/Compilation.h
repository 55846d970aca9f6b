#pragma once

#include "compiler/Options.h"
#include "tools/gradc/CompiledFolder.h"

#include <array>

namespace gradc::cli {

/// The files that compiling writes for a model.
inline constexpr std::array compiledExtensions{".o",           ".h",      ".so",
                                               ".safetensors", ".export", ".json"};

/// Making one removes those that killed runs left behind.
class TemporaryFolder {
public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder &) = delete;
  TemporaryFolder &operator=(const TemporaryFolder &) = delete;
  ~TemporaryFolder();

  const std::string &path() const { return folder; }

private:
  std::string folder;
};

/// A model that is compiled for `train`, or found as an earlier run compiled it. The folder is that
/// of `-o`, or else one in the user's cache. No other run changes it while this object lives.
class Compilation {
public:
  /// A change to any flag in `arguments` compiles again. `inferredFlags` are what `options` have
  /// besides those.
  Compilation(const Arguments &arguments, const CompileOptions &options,
              std::span<const std::string> inferredFlags);

  const std::string &path() const { return folder; }

private:
  std::string folder;
  std::optional<TemporaryFolder> temporary;
  std::shared_ptr<void> lock;
};

} // namespace gradc::cli
