// Under a memory budget another process compiles, since LLVM alone takes more than most budgets.
#pragma once

#include <functional>
#include <optional>
#include <string>

namespace gradc::cli {

/// Runs this command line again, to compile. Its folder stays as it is while this object lives. If
/// it fails it has said why, and this process ends with its status.
class CompilerProcess {
public:
  explicit CompilerProcess(int64_t ranks);
  CompilerProcess(const CompilerProcess &) = delete;
  CompilerProcess &operator=(const CompilerProcess &) = delete;
  ~CompilerProcess() { finish(); }

  /// In that process, the number of ranks that will train. Nothing in any other.
  static std::optional<int64_t> ranksOfParent();
  /// Hands the folder over from that process, and waits until it is no longer needed.
  static void deliver(const std::string &folder);

  std::string folder;

private:
  int finish();

  int channel = -1;
  int process = 0;
};

} // namespace gradc::cli
