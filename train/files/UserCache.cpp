#include "train/files/UserCache.h"

#include <sys/stat.h>
#include <unistd.h>

namespace gradc::train {

namespace fs = std::filesystem;

std::optional<fs::path> openCache(std::string_view part) {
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
  cache /= part;
  mkdir(cache.c_str(), S_IRWXU);
  struct stat status{};
  const bool isOurs = stat(cache.c_str(), &status) == 0 && status.st_uid == geteuid() &&
                      (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
  return isOurs && access(cache.c_str(), W_OK) == 0 ? std::optional(cache) : std::nullopt;
}

} // namespace gradc::train
