#include "compiler/Files.h"

#include "compiler/Linker.h"
#include "dialects/Error.h"

#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Program.h>
#include <llvm/Support/raw_ostream.h>

#include <atomic>
#include <dirent.h>
#include <sys/file.h>

namespace fs = std::filesystem;

namespace gradc {
namespace {

void require(std::error_code error, const std::string &action, const fs::path &path) {
  if (error)
    throw Error("cannot " + action + " " + path.string() + ": " + error.message());
}

std::atomic<int> deferredSignal = 0;

constexpr llvm::StringLiteral stagingStem = ".gradc-staging";

/// Null if another process has the lock, or the folder cannot be locked.
std::shared_ptr<void> tryToLock(const fs::path &folder) {
  DIR *handle = opendir(folder.c_str());
  if (handle == nullptr)
    return nullptr;
  std::shared_ptr<void> lock(handle, closedir);
  return flock(dirfd(handle), LOCK_EX | LOCK_NB) == 0 ? lock : nullptr;
}

void removeAbandonedStaging(const fs::path &folder) {
  std::error_code ignored;
  for (const fs::directory_entry &entry : fs::directory_iterator(folder, ignored))
    if (entry.path().filename().string().starts_with(stagingStem))
      if (std::shared_ptr<void> lock = tryToLock(entry.path()))
        fs::remove_all(entry.path(), ignored);
}

} // namespace

DeferredSignals::DeferredSignals() {
  struct sigaction defer{};
  defer.sa_handler = [](int number) { deferredSignal = number; };
  defer.sa_flags = SA_RESTART;
  for (auto [number, action] : llvm::zip(numbers, earlier)) {
    sigaction(number, nullptr, &action);
    if (action.sa_handler != SIG_IGN)
      sigaction(number, &defer, nullptr);
  }
}

DeferredSignals::~DeferredSignals() {
  for (auto [number, action] : llvm::zip(numbers, earlier))
    sigaction(number, &action, nullptr);
  if (int number = deferredSignal.exchange(0))
    raise(number);
}

void DeferredSignals::throwIfAny() {
  if (deferredSignal != 0)
    throw Error("the compilation was interrupted");
}

void writeFile(const fs::path &path, llvm::function_ref<void(Appender)> fill) {
  std::error_code error;
  llvm::raw_fd_ostream out(path.string(), error);
  require(error, "write", path);
  // What is written in whole huge pages is cached as such, and is then much quicker to map.
  out.SetBufferSize(size_t{2} << 20);
  fill([&](llvm::StringRef piece) {
    if (deferredSignal == 0)
      out << piece;
  });
  out.close();
  error = out.error();
  out.clear_error();
  DeferredSignals::throwIfAny();
  require(error, "write", path);
}

void linkLibrary(const fs::path &object, const fs::path &library) {
  const Linker linker = findLinker();
  std::string input = fs::absolute(object);
  std::string output = fs::absolute(library);
  std::string reason;
  if (llvm::sys::ExecuteAndWait(linker.path,
                                {linker.name, "-shared", "--eh-frame-hdr", "-o", output, input},
                                std::nullopt, {}, 0, 0, &reason) != 0)
    throw Error(linker.name + " could not link " + library.filename().string() + " " + reason);
}

StagedFolder::StagedFolder(fs::path path) : folder(std::move(path)) {
  std::error_code error;
  createdFolder = fs::create_directories(folder, error);
  require(error, "create the folder", folder);
  removeAbandonedStaging(folder);
  // Another compiler may take it for abandoned before it is locked.
  do {
    llvm::SmallString<128> unique;
    require(llvm::sys::fs::createUniqueDirectory(fs::absolute(folder / stagingStem.str()).string(),
                                                 unique),
            "write to", folder);
    staging = unique.str().str();
    lock = tryToLock(staging);
  } while ((!lock && errno == EWOULDBLOCK) || !fs::exists(staging, error));
}

StagedFolder::~StagedFolder() {
  std::error_code ignored;
  fs::remove_all(staging, ignored);
  // This removes only an empty folder, which is what a failure leaves.
  if (createdFolder)
    fs::remove(folder, ignored);
}

fs::path StagedFolder::add(const std::string &name) { return staging / names.emplace_back(name); }

void StagedFolder::commit() {
  DeferredSignals::throwIfAny();
  for (const std::string &name : names)
    if (fs::is_directory(folder / name))
      require(std::make_error_code(std::errc::is_a_directory), "write", folder / name);
  std::error_code error;
  fs::remove(folder / names.back(), error);
  for (const std::string &name : dropped)
    fs::remove(folder / name, error);
  for (const std::string &name : names) {
    fs::rename(staging / name, folder / name, error);
    require(error, "write", folder / name);
  }
}

} // namespace gradc
