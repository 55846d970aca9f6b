// The compiler's dealings with the file system. Failures throw gradc::Error.
#pragma once

#include <llvm/ADT/STLFunctionalExtras.h>
#include <llvm/ADT/StringRef.h>

#include <array>
#include <csignal>
#include <filesystem>

namespace gradc {

using Appender = llvm::function_ref<void(llvm::StringRef)>;
void writeFile(const std::filesystem::path &path, llvm::function_ref<void(Appender)> fill);
inline void writeFile(const std::filesystem::path &path, const std::string &contents) {
  writeFile(path, [&](Appender append) { append(contents); });
}

/// Links a library that takes its few C functions from the process that loads it.
void linkLibrary(const std::filesystem::path &object, const std::filesystem::path &library);

/// Makes Ctrl-C, a hang-up and a request to end take effect only when it is destroyed.
class DeferredSignals {
public:
  DeferredSignals();
  DeferredSignals(const DeferredSignals &) = delete;
  DeferredSignals &operator=(const DeferredSignals &) = delete;
  ~DeferredSignals();

  static void throwIfAny();

private:
  static constexpr std::array numbers{SIGHUP, SIGINT, SIGTERM};
  std::array<struct sigaction, numbers.size()> earlier{};
};

/// Collects files in a hidden folder, so that a failure or an interruption leaves the real one as
/// it was. It also removes the hidden folders of compilers that were killed.
class StagedFolder {
public:
  explicit StagedFolder(std::filesystem::path folder);
  StagedFolder(const StagedFolder &) = delete;
  StagedFolder &operator=(const StagedFolder &) = delete;
  ~StagedFolder();

  /// Where to write the file that will have this name.
  std::filesystem::path add(const std::string &name);
  /// Names a file of an earlier compilation that this one has no successor for.
  void drop(std::string name) { dropped.push_back(std::move(name)); }
  /// Moves the files in. The last one added is missing until all the others are there.
  void commit();

private:
  DeferredSignals signals;
  std::filesystem::path folder, staging;
  /// Shows that the hidden folder is in use.
  std::shared_ptr<void> lock;
  std::vector<std::string> names, dropped;
  bool createdFolder = false;
};

} // namespace gradc
