#include "tools/gradc/Compilation.h"

#include "runtime/support/Hash.h"
#include "tools/gradc/CompileFlags.h"
#include "tools/gradc/Console.h"

#include <algorithm>
#include <dirent.h>
#include <fstream>
#include <malloc.h>
#include <nlohmann/json.hpp>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

namespace gradc::cli {
namespace {

namespace fs = std::filesystem;

constexpr int recordVersion = 1;
/// The cache keeps the folders that were used last, within both limits. It always keeps the newest.
constexpr size_t maxFolders = 8;
constexpr uintmax_t maxBytes = uintmax_t{4} << 30;

void addContents(rt::Hash &hash, const std::string &path) {
  const rt::Source source(path);
  source.stream(source.bytes(), [&](rt::Bytes piece) { hash.add(piece); });
  hash.add(concat(source.bytes().size()));
}

/// For a file that changes only by being written anew.
void addStamp(rt::Hash &hash, const fs::path &path) {
  hash.add(concat(fs::file_size(path), " ", fs::last_write_time(path).time_since_epoch().count()));
}

/// Everything that the result depends on, but for the contents of the model's files.
rt::Hash hashRequest(const Arguments &arguments, const CompileOptions &options,
                     std::span<const std::string> inferredFlags) {
  rt::Hash hash;
  addStamp(hash, "/proc/self/exe");
  // Machines that share a home folder may differ in their processors.
  std::ifstream processor("/proc/cpuinfo");
  for (std::string line; std::getline(processor, line) && !line.empty();)
    for (const char *field : {"model", "flags", "cache size", "Features", "CPU part"})
      hash.add(line.starts_with(field) ? line : "");
  hash.add(concat(sysconf(_SC_NPROCESSORS_ONLN)));

  hash.add(fs::absolute(arguments.operand).lexically_normal().string());
  hash.add(options.name).add(options.training.optimizer);
  for (const auto &[flag, values] : arguments.values)
    if (flag != "o")
      for (const std::string &value : values)
        hash.add(flag).add(value);
  for (const std::string &flag : inferredFlags)
    hash.add(flag);
  for (const std::string &path : arguments.all("const"))
    addContents(hash, path);
  return hash;
}

/// `stem` is the path of the results without their extensions.
std::string digest(rt::Hash hash, const std::vector<std::string> &sources,
                   const std::string &stem) {
  for (const std::string &source : sources)
    addContents(hash, source);
  for (const char *extension : compiledExtensions)
    addStamp(hash, stem + extension);
  return concat(hash.value());
}

/// The warnings of the compilation, if its results are still those of this request.
std::optional<std::vector<std::string>> findEarlier(const rt::Hash &request,
                                                    const std::string &stem) {
  try {
    const rt::Source source(stem + ".reuse");
    const Json record =
        Json::parse(rt::asText(source.bytes()), [](int depth, auto, auto &) { return depth < 4; });
    if (record.at("version") == recordVersion &&
        record.at("digest") == digest(request, record.at("sources"), stem))
      return record.at("warnings").get<std::vector<std::string>>();
  } catch (const std::exception &) {
    return std::nullopt; // Whatever is missing or damaged, compiling again puts it right.
  }
  return std::nullopt;
}

void record(const rt::Hash &request, const std::string &stem, const CompileReport &report) {
  const std::vector<std::string> sources(report.sources.begin(), report.sources.end());
  rt::AtomicFile file(stem + ".reuse");
  file.append(dump({{"version", recordVersion},
                    {"digest", digest(request, sources, stem)},
                    {"sources", sources},
                    {"warnings", report.warnings}}));
  file.commit();
}

/// Null if the folder does not exist or cannot be locked.
std::shared_ptr<void> lockFolder(const fs::path &folder, int mode) {
  DIR *handle = opendir(folder.c_str());
  if (handle == nullptr)
    return nullptr;
  const std::shared_ptr<void> lock(handle, closedir);
  return flock(dirfd(handle), mode) == 0 ? lock : nullptr;
}

/// Empty unless there is one that only this user can write to, since it holds code.
std::optional<fs::path> openCache() {
  const auto variable = [](const char *name) {
    const char *value = std::getenv(name);
    return fs::path(value == nullptr ? "" : value);
  };
  fs::path cache = variable("GRADC_CACHE_DIR");
  if (cache.empty() && !variable("XDG_CACHE_HOME").empty())
    cache = variable("XDG_CACHE_HOME") / "gradc";
  if (cache.empty() && !variable("HOME").empty())
    cache = variable("HOME") / ".cache/gradc";
  if (cache.empty())
    return std::nullopt;
  std::error_code ignored;
  fs::create_directories(cache, ignored);
  cache /= concat("train-", recordVersion);
  mkdir(cache.c_str(), S_IRWXU);
  struct stat status{};
  const bool isOurs = stat(cache.c_str(), &status) == 0 && status.st_uid == geteuid() &&
                      (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
  return isOurs && access(cache.c_str(), W_OK) == 0 ? std::optional(cache) : std::nullopt;
}

/// A folder that a run has locked stays.
void evictOldFolders(const fs::path &cache) {
  std::error_code ignored;
  std::vector<std::pair<fs::file_time_type, fs::path>> folders;
  for (const fs::directory_entry &entry : fs::directory_iterator(cache, ignored))
    folders.emplace_back(entry.last_write_time(ignored), entry.path());
  std::ranges::sort(folders, std::greater());
  uintmax_t bytes = 0;
  for (size_t i = 0; i < folders.size(); ++i) {
    for (const fs::directory_entry &file : fs::directory_iterator(folders[i].second, ignored))
      bytes += file.is_regular_file(ignored) ? file.file_size(ignored) : 0;
    if (i < maxFolders && bytes <= maxBytes)
      continue;
    if (const auto lock = lockFolder(folders[i].second, LOCK_EX | LOCK_NB))
      fs::remove_all(folders[i].second, ignored);
  }
}

/// Otherwise the compiler's copy of the weights stays resident beside the trainer's.
void returnFreedMemory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

} // namespace

Compilation::Compilation(const Arguments &arguments, const CompileOptions &options,
                         std::span<const std::string> inferredFlags) {
  const rt::Hash request = hashRequest(arguments, options, inferredFlags);
  const std::optional<fs::path> cache = arguments.has("o") ? std::nullopt : openCache();
  if (arguments.has("o"))
    folder = arguments.required("o");
  else
    folder = cache ? (*cache / concat(request.value())).string() : temporary.emplace().path();

  std::error_code ignored;
  const bool isNew = fs::create_directories(folder, ignored);
  lock = lockFolder(folder, LOCK_EX);
  const std::string stem = fs::path(folder) / options.name;
  if (const auto warnings = findEarlier(request, stem)) {
    for (const std::string &warning : *warnings)
      note("warning: ", warning);
    note("reusing the compiled model in '", folder, "'");
  } else {
    try {
      record(request, stem, compileAndReport(arguments.operand, folder, options));
    } catch (const std::exception &) {
      if (isNew)
        fs::remove(folder, ignored);
      throw;
    }
    returnFreedMemory();
    if (cache)
      note("it is cached in '", folder, "'; -o DIR keeps it for 'run' and 'export'");
  }
  if (cache) {
    fs::last_write_time(folder, fs::file_time_type::clock::now(), ignored);
    evictOldFolders(*cache);
  }
}

} // namespace gradc::cli
