#include "tools/gradc/Compilation.h"

#include "support/Hash.h"
#include "tools/gradc/CompileFlags.h"
#include "tools/gradc/Console.h"
#include "tools/gradc/UserCache.h"

#include <algorithm>
#include <dirent.h>
#include <fstream>
#include <malloc.h>
#include <nlohmann/json.hpp>
#include <sched.h>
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

int64_t usableProcessors() {
  cpu_set_t processors;
  return sched_getaffinity(0, sizeof(processors), &processors) == 0 ? CPU_COUNT(&processors) : 0;
}

/// The model and any loss files.
std::vector<std::string> namedModels(const std::string &model, const CompileOptions &options) {
  constexpr std::string_view extension = ".onnx";
  std::vector<std::string> paths{model};
  for (const std::string &loss : options.training.losses)
    if (const size_t at = loss.rfind(extension); at != std::string::npos)
      paths.push_back(loss.substr(0, at + extension.size()));
  std::erase_if(paths, [](const std::string &path) { return !fs::exists(path); });
  return paths;
}

/// The clock by which the kernel dates files.
timespec fileClock() {
  timespec time{};
  clock_gettime(CLOCK_REALTIME_COARSE, &time);
  return time;
}

/// Goes by the date that no program can set, of the file and of each link on the way to it.
bool mayHaveChanged(const fs::path &file, timespec since) {
  const auto isLater = [&](const struct stat &status) {
    const timespec changed = status.st_ctim;
    const time_t rounding = changed.tv_nsec == 0 ? 2 : 0; // Some file systems keep only seconds.
    return std::pair(changed.tv_sec + rounding, changed.tv_nsec) >=
           std::pair(since.tv_sec, since.tv_nsec);
  };
  struct stat status{};
  fs::path walked;
  for (const fs::path &part : file) {
    walked /= part;
    if (lstat(walked.c_str(), &status) != 0 || (S_ISLNK(status.st_mode) && isLater(status)))
      return true;
  }
  return stat(file.c_str(), &status) != 0 || isLater(status);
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
  if (options.training.workspaceBudget)
    hash.add(concat(options.training.budgetThreads != 0 ? options.training.budgetThreads
                                                        : usableProcessors()));

  // External data is found from where a file is, and from where its link leads.
  for (const std::string &path : namedModels(arguments.operand, options))
    hash.add(fs::absolute(path).lexically_normal().string()).add(fs::canonical(path).string());
  hash.add(options.name).add(options.training.optimizer);
  for (const auto &[flag, values] : arguments.values)
    if (flag != "o")
      for (const std::string &value : values)
        hash.add(flag).add(value);
  for (const std::string &flag : inferredFlags)
    hash.add(flag);
  for (const ConstantInput &constant : options.import.constants)
    hash.add(constant.name)
        .add(concat(constant.typeCode, " ", constant.typeBits, rt::Shape(constant.shape)))
        .add(constant.data);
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

/// Only the compiler knows which files it reads, so they are hashed afterwards. That gives the
/// bytes that were compiled only if none has changed since `start`.
void record(const rt::Hash &request, const std::string &stem, const CompileReport &report,
            timespec start) {
  std::vector<std::string> sources(report.sources.begin(), report.sources.end());
  std::ranges::sort(sources);
  sources.erase(std::ranges::unique(sources).begin(), sources.end());
  const auto areAsCompiled = [&] {
    return std::ranges::none_of(sources, [&](auto &path) { return mayHaveChanged(path, start); });
  };
  const std::string found = areAsCompiled() ? digest(request, sources, stem) : "";
  rt::AtomicFile file(stem + ".reuse");
  file.append(dump({{"version", recordVersion},
                    {"digest", areAsCompiled() ? found : ""},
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

/// A run locks its folder as soon as it has made it, and only then puts files there.
void removeAbandonedFolders() {
  std::error_code ignored;
  for (const fs::path &path : fs::directory_iterator(fs::temp_directory_path(), ignored)) {
    struct stat status{};
    if (path.filename().string().starts_with("gradc-train-") && lstat(path.c_str(), &status) == 0 &&
        S_ISDIR(status.st_mode) && status.st_uid == geteuid() && !fs::is_empty(path, ignored))
      if (const auto lock = lockFolder(path, LOCK_EX | LOCK_NB))
        fs::remove_all(path, ignored);
  }
}

/// Otherwise the compiler's copy of the weights stays resident beside the trainer's.
void returnFreedMemory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

} // namespace

TemporaryFolder::TemporaryFolder() : folder(fs::temp_directory_path() / "gradc-train-XXXXXX") {
  removeAbandonedFolders();
  if (mkdtemp(folder.data()) == nullptr)
    refuse("cannot make a folder in '", fs::temp_directory_path().string(),
           "': ", std::generic_category().message(errno));
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(folder, ignored);
}

Compilation::Compilation(const Arguments &arguments, const CompileOptions &options,
                         std::span<const std::string> inferredFlags) {
  const rt::Hash request = hashRequest(arguments, options, inferredFlags);
  const std::optional<fs::path> cache =
      arguments.has("o") ? std::nullopt : openCache(concat("train-", recordVersion));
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
    // The compiler would take a damaged file for the user's, and the cache has none of those.
    if (cache)
      for (const char *extension : compiledExtensions)
        fs::remove(stem + extension, ignored);
    try {
      const timespec start = fileClock();
      record(request, stem, compileAndReport(arguments.operand, folder, options), start);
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
