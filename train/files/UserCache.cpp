#include "train/files/UserCache.h"

#include "runtime/platform/Process.h"

namespace gradc::train {

namespace fs = std::filesystem;

std::optional<fs::path> openCache(std::string_view part) {
  fs::path cache = rt::pathOf(rt::environmentVariable("GRADC_CACHE_DIR"));
  if (const fs::path shared = rt::userCacheFolder(); cache.empty() && !shared.empty())
    cache = shared / "gradc";
  if (cache.empty())
    return std::nullopt;
  std::error_code ignored;
  fs::create_directories(cache, ignored);
  cache /= part;
  return rt::ensurePrivateFolder(cache) ? std::optional(cache) : std::nullopt;
}

fs::path temporaryFolder() {
  std::error_code ignored;
  return fs::temp_directory_path(ignored);
}

fs::path scratchFolder() { return openCache("scratch").value_or(temporaryFolder()); }

} // namespace gradc::train
