#pragma once

#include "compiler/Compiler.h"
#include "support/Hash.h"
#include "tools/folder/CacheFolders.h"
#include "train/Wording.h"

namespace gradc::tools {

using namespace train;

/// The caller's own name for a model with its options. It finds a result without making the model.
struct CacheKey {
  std::string text;
};

/// A model that is compiled, or found as it was compiled earlier. No other process changes its
/// folder while this object lives.
class Compilation {
public:
  /// Without a folder it goes into the user's cache, or else a temporary one.
  Compilation(const std::string &model, const CompileOptions &options,
              const std::optional<std::string> &destination);
  /// Fails unless there is a cache.
  Compilation(const std::string &model, const CompileOptions &options, const CacheKey &key);

  const std::string &path() const { return folder; }

  CompileReport report; ///< Of one that is reused, only the warnings.
  bool isReused = false;
  bool isCached = false;

private:
  void reuseOrCompile(const rt::Hash &request, const std::string &name,
                      const std::function<CompileReport()> &compileAnew);

  std::string folder;
  std::optional<TemporaryFolder> temporary;
  std::shared_ptr<void> lock;
};

/// The folder of the model `name` that was compiled under this key, if the cache still has it
/// whole.
std::optional<std::string> findCached(const CacheKey &key, const std::string &name,
                                      const Notes &warn);

} // namespace gradc::tools
