#include "train/files/RunFiles.h"

#include "support/Hash.h"

#include <algorithm>
#include <dirent.h>
#include <fcntl.h>
#include <random>
#include <thread>
#include <unistd.h>

namespace gradc::train {
namespace {

namespace fs = std::filesystem;

/// Empty if another run has the name. The lock is on one byte of the folder, so it outlasts the
/// file's replacement and leaves nothing behind. A folder takes only shared locks, so each run sets
/// its own and then looks for another.
std::optional<std::shared_ptr<void>> lockName(const std::string &path) {
  const fs::path real = realPath(path);
  const auto byte = static_cast<off_t>(rt::Hash().add(real.filename().string()).value() >> 2);
  for (int attempt = 0; attempt < 4; ++attempt) {
    if (attempt != 0) // Two that start together see each other.
      std::this_thread::sleep_for(std::chrono::milliseconds(std::random_device()() % 20));
    DIR *folder = opendir(real.parent_path().c_str());
    if (folder == nullptr)
      return nullptr;
    std::shared_ptr<void> lock(folder, closedir);
    struct flock own{.l_type = F_RDLCK, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    struct flock other = own;
    other.l_type = F_WRLCK;
    if (fcntl(dirfd(folder), F_OFD_SETLK, &own) != 0 ||
        fcntl(dirfd(folder), F_OFD_GETLK, &other) != 0 || other.l_type == F_UNLCK)
      return lock;
  }
  return std::nullopt;
}

std::string withSuffix(fs::path path, std::string_view suffix) {
  return path.replace_filename(concat(path.stem().string(), suffix, path.extension().string()));
}

bool isFree(const std::string &path) {
  std::error_code ignored;
  return !fs::exists(fs::symlink_status(path, ignored)) && lockName(path);
}

fs::path temporaryFolder() {
  std::error_code ignored;
  return fs::temp_directory_path(ignored);
}

} // namespace

std::string defaultCheckpoint(const std::string &modelOrFolder) {
  const fs::path path = fs::is_directory(modelOrFolder) ? realPath(modelOrFolder).filename()
                                                        : fs::path(modelOrFolder).stem();
  return path.string() + "-trained.safetensors";
}

std::string RunFiles::claim(Destinations &destinations, const std::string &path, FileKind kind) {
  destinations.add(path, kind);
  const bool isFile = !isStream(path);
  const auto lock = isFile ? lockName(path) : std::shared_ptr<void>();
  if (!lock)
    refuse("another run is writing '", path, "': wait for it, or choose another name");
  locks.push_back(*lock);
  return isFile && fs::is_symlink(path) ? realPath(path).string() : path;
}

void RunFiles::claimCheckpoint(Destinations &destinations, const std::string &path) {
  checkpoint = claim(destinations, path, FileKind::Checkpoint);
}

void RunFiles::claimCheckpointNear(Destinations &destinations, const std::string &path) {
  constexpr int maxNames = 1000;
  const std::string first = access(".", W_OK) == 0 ? path : (temporaryFolder() / path).string();
  for (int number = 1;; ++number) {
    try {
      claimCheckpoint(destinations, number == 1 ? first : withSuffix(first, concat("-", number)));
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
    return !fs::is_regular_file(path) || isStream(path) || fs::is_empty(path);
  });
  int number = 1;
  const auto keptAs = [&](const std::string &path) {
    return withSuffix(path, concat(".", number));
  };
  while (!std::ranges::all_of(paths, isFree, keptAs))
    ++number;
  for (const std::string &path : paths) {
    fs::rename(path, keptAs(path));
    note("kept the earlier '", path, "' as '", keptAs(path), "'");
  }
}

void RunFiles::keepEarlier(const Notes &note) const {
  keep({checkpoint, best.value_or(""), metrics.value_or("")}, note);
}

std::optional<std::string> RunFiles::saveElsewhere(const Trainer &trainer, unsigned flags) const {
  for (const fs::path &folder : {fs::path(), temporaryFolder()}) {
    std::string path =
        withSuffix(folder / fs::path(checkpoint).filename(), concat("-rescued-", getpid()));
    if (isFree(path) && gradc_save(trainer.handle(), path.c_str(), flags) == GRADC_OK)
      return path;
  }
  return std::nullopt;
}

} // namespace gradc::train
