#include "tools/folder/ReuseRecord.h"

#include "tools/folder/CompiledFolder.h"
#include "tools/folder/Fingerprint.h"
#include "train/files/Destinations.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <sys/stat.h>

namespace gradc::tools {
namespace {

namespace fs = std::filesystem;

constexpr int recordVersion = 1;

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

std::string digest(rt::Hash hash, const std::vector<std::string> &sources,
                   const std::string &stem) {
  for (const std::string &source : sources)
    addContents(hash, source);
  const std::string library = stem + ".so";
  for (const char *extension : compiledExtensions)
    if (stem + extension != library)
      addStamp(hash, stem + extension);
  if (fs::exists(library))      // Code for another system has none.
    addContents(hash, library); // Loading a damaged one would crash.
  return concat(hash.value());
}

} // namespace

timespec fileClock() {
  timespec time{};
  clock_gettime(CLOCK_REALTIME_COARSE, &time);
  return time;
}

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
void recordCompilation(const rt::Hash &request, const std::string &stem,
                       const CompileReport &report, timespec start) {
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

} // namespace gradc::tools
