#include "tools/folder/Compilation.h"

#include "compiler/LocatedError.h"
#include "tools/folder/Fingerprint.h"
#include "tools/folder/ReuseRecord.h"
#include "train/files/Destinations.h"
#include "train/files/UserCache.h"

#include <malloc.h>

namespace gradc::tools {
namespace {

namespace fs = std::filesystem;

constexpr const char *noCache = "gradc keeps no compiled models, since it has no cache that only "
                                "you can write to: set GRADC_CACHE_DIR to such a folder";

/// A part of the user's cache.
struct Shelf {
  std::optional<std::string> folderFor(const rt::Hash &request) const {
    const auto shelf = openCache(name);
    if (!shelf)
      return std::nullopt;
    return fs::absolute(*shelf / concat(request.value())).string();
  }

  void markUsed(const fs::path &folder) const {
    std::error_code ignored;
    fs::last_write_time(folder, fs::file_time_type::clock::now(), ignored);
    evictOldFolders(folder.parent_path(), maxFolders);
  }

  const char *name;
  size_t maxFolders;
};

constexpr Shelf forTraining{"train-1", 8};
/// One PyTorch model may need a program for each of its modules and shapes.
constexpr Shelf byKey{"keyed-1", 1024};

rt::Hash hashKey(const CacheKey &key, const std::string &name) {
  return hashToolchain().add(key.text).add(name);
}

/// Otherwise the compiler's copy of the weights stays resident beside the trainer's.
void returnFreedMemory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

} // namespace

Compilation::Compilation(const std::string &model, const CompileOptions &options,
                         const std::optional<std::string> &destination) {
  const rt::Hash request = hashRequest(model, options);
  const auto cached = destination ? std::nullopt : forTraining.folderFor(request);
  isCached = cached.has_value();
  if (destination)
    folder = *destination;
  else
    folder = cached ? *cached : temporary.emplace().path();
  reuseOrCompile(request, options.name, [&] { return compile(model, folder, options); });
  if (isCached)
    forTraining.markUsed(folder);
}

Compilation::Compilation(const std::string &model, const CompileOptions &options,
                         const CacheKey &key)
    : isCached(true) {
  const rt::Hash request = hashKey(key, options.name);
  const auto cached = byKey.folderFor(request);
  if (!cached)
    throw LocatedError({.flag = "--cache-key"}, noCache);
  folder = *cached;
  reuseOrCompile(request, options.name, [&] {
    CompileReport compiled = compile(model, folder, options);
    compiled.sources.clear(); // The key stands for them.
    return compiled;
  });
  byKey.markUsed(folder);
}

void Compilation::reuseOrCompile(const rt::Hash &request, const std::string &name,
                                 const std::function<CompileReport()> &compileAnew) {
  std::error_code ignored;
  const bool isNew = fs::create_directories(folder, ignored);
  lock = lockFolder(folder);
  const std::string stem = fs::path(folder) / name;
  if (auto warnings = findEarlier(request, stem)) {
    report.warnings = std::move(*warnings);
    isReused = true;
    return;
  }
  // The compiler would take a damaged file for the user's, and the cache has none of those.
  if (isCached)
    for (const char *extension : compiledExtensions)
      fs::remove(stem + extension, ignored);
  try {
    const timespec start = fileClock();
    report = compileAnew();
    recordCompilation(request, stem, report, start);
  } catch (const std::exception &) {
    if (isNew)
      fs::remove(folder, ignored);
    throw;
  }
  returnFreedMemory();
}

std::optional<std::string> findCached(const CacheKey &key, const std::string &name,
                                      const Notes &warn) {
  const rt::Hash request = hashKey(key, name);
  auto folder = byKey.folderFor(request);
  if (!folder) {
    warn(noCache);
    return std::nullopt;
  }
  const auto lock = lockFolder(*folder);
  if (!findEarlier(request, fs::path(*folder) / name))
    return std::nullopt;
  byKey.markUsed(*folder);
  return folder;
}

} // namespace gradc::tools
