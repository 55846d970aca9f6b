#include "train/files/RunFiles.h"

#include "runtime/platform/Process.h"
#include "runtime/platform/UserFiles.h"
#include "train/files/UserCache.h"

#include <algorithm>

namespace gradc::train {
namespace {

namespace fs = std::filesystem;

std::string withSuffix(fs::path path, std::string_view suffix) {
  fs::path name = path.stem();
  name += suffix;
  name += path.extension();
  return textOf(path.replace_filename(name));
}

bool isFree(const std::string &path) {
  std::error_code ignored;
  return !fs::exists(fs::symlink_status(pathOf(path), ignored)) && rt::lockName(realPath(path));
}

} // namespace

std::string defaultCheckpoint(const std::string &modelOrFolder) {
  const fs::path given = pathOf(modelOrFolder);
  return textOf(fs::is_directory(given) ? realPath(modelOrFolder).filename() : given.stem()) +
         "-trained.safetensors";
}

std::string RunFiles::claim(Destinations &destinations, const std::string &path, FileKind kind) {
  destinations.add(path, kind);
  const bool isFile = !isStream(path);
  const auto lock = isFile ? rt::lockName(realPath(path)) : std::shared_ptr<void>();
  if (!lock)
    refuse("another run is writing '", path, "': wait for it, or choose another name");
  locks.push_back(*lock);
  return isFile && fs::is_symlink(pathOf(path)) ? textOf(realPath(path)) : path;
}

void RunFiles::claimCheckpoint(Destinations &destinations, const std::string &path) {
  checkpoint = claim(destinations, path, FileKind::Checkpoint);
}

void RunFiles::claimCheckpointNear(Destinations &destinations, const std::string &path) {
  constexpr int maxNames = 1000;
  const fs::path first = rt::canWrite(".") ? pathOf(path) : temporaryFolder() / pathOf(path);
  for (int number = 1;; ++number) {
    try {
      claimCheckpoint(destinations, withSuffix(first, number == 1 ? "" : concat("-", number)));
      return;
    } catch (const rt::Failure &failure) {
      if (failure.status == GRADC_IO_ERROR || number == maxNames)
        refuse(failure.what(), "; --checkpoint FILE saves elsewhere");
    }
  }
}

void RunFiles::claimAll(Destinations &destinations, const Paths &paths) {
  if (paths.checkpoint)
    claimCheckpoint(destinations, *paths.checkpoint);
  if (paths.best)
    best = claim(destinations, *paths.best, FileKind::Checkpoint);
  if (paths.metrics)
    metrics = claim(destinations, *paths.metrics, FileKind::Metrics);
  if (paths.plot)
    destinations.add(*paths.plot, FileKind::Plot);
}

void RunFiles::keep(std::vector<std::string> paths, const Notes &note) {
  std::erase_if(paths, [](const std::string &path) {
    return !fs::is_regular_file(pathOf(path)) || isStream(path) || fs::is_empty(pathOf(path));
  });
  int number = 1;
  const auto keptAs = [&](const std::string &path) {
    return withSuffix(pathOf(path), concat(".", number));
  };
  while (!std::ranges::all_of(paths, isFree, keptAs))
    ++number;
  for (const std::string &path : paths) {
    fs::rename(pathOf(path), pathOf(keptAs(path)));
    note("kept the earlier '", path, "' as '", keptAs(path), "'");
  }
}

void RunFiles::keepEarlier(const Notes &note) const {
  keep({checkpoint, best.value_or(""), metrics.value_or("")}, note);
}

std::optional<std::string> RunFiles::saveElsewhere(const Trainer &trainer, unsigned flags) const {
  for (const fs::path &folder : {fs::path(), temporaryFolder()}) {
    std::string path =
        withSuffix(folder / pathOf(checkpoint).filename(), concat("-rescued-", rt::processId()));
    if (isFree(path) && gradc_save(trainer.handle(), path.c_str(), flags) == GRADC_OK)
      return path;
  }
  return std::nullopt;
}

} // namespace gradc::train
