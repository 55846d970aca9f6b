// What a command may write over: only gradc's own earlier result of the same kind.
#pragma once

#include "runtime/platform/Paths.h"

#include <array>
#include <cstdint>
#include <vector>

namespace gradc::train {

using rt::pathOf, rt::textOf;

/// The files that compiling writes for a model.
inline constexpr std::array compiledExtensions{".o",           ".h",      ".so",
                                               ".safetensors", ".export", ".json"};

enum class FileKind : uint8_t {
  Checkpoint,
  Metrics,
  Plot,
  Drawing,
  Trace,
  Depfile,
  ReuseRecord,
  Outputs,
  Export,
  ExportData
};

/// The files of one command. Name all that it reads, and then each that it writes.
class Destinations {
public:
  /// Each is FILE, NAME=FILE or NAME=FILE:TENSOR.
  void read(const std::vector<std::string> &sources);
  /// `stem` is the path of a compiled model's files without their extensions.
  void readCompiled(const std::string &stem);
  /// The same, for one that is yet to be compiled.
  void addCompiled(const std::string &stem);
  /// Fails if writing there would lose something, or cannot be done.
  void add(const std::string &path, FileKind kind);
  /// Call it once they are written, so that a later command knows them as gradc's.
  void markWritten() const;

private:
  void requireUnused(const std::string &path) const;

  std::vector<std::string> used;
  std::vector<std::string> compiled;
  std::vector<std::pair<std::string, FileKind>> added;
};

/// The absolute path to which links lead, whether or not a file is there.
std::filesystem::path realPath(const std::string &path);

/// Whether it is a pipe, a device or this process's own output, which has nothing to keep.
bool isStream(const std::string &path);

} // namespace gradc::train
