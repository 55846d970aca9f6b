#include "tools/gradc/CompilerProcess.h"

#include "tools/gradc/Command.h"
#include "tools/gradc/Toolchain.h"

#include <array>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include <utility>

namespace gradc::cli {
namespace {

constexpr const char *ranksVariable = "GRADC_COMPILE_FOR_RANKS";
constexpr const char *channelVariable = "GRADC_COMPILE_CHANNEL";

/// Until the other end stops writing.
std::string receive(int channel) {
  std::string text;
  for (char letter = 0; read(channel, &letter, 1) == 1;)
    text += letter;
  return text;
}

} // namespace

CompilerProcess::CompilerProcess(int64_t ranks) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    refuse("cannot start the compiler: ", std::generic_category().message(errno));
  channel = ends[0];
  const int inherited = dup(ends[1]);
  close(ends[1]);
  setenv(ranksVariable, concat(ranks).c_str(), 1);
  setenv(channelVariable, concat(inherited).c_str(), 1);
  OwnCommandLine command;
  const int error =
      posix_spawn(&process, "/proc/self/exe", nullptr, nullptr, command.pointers.data(), environ);
  unsetenv(ranksVariable);
  close(inherited);
  if (error != 0)
    refuse("cannot start the compiler: ", std::generic_category().message(error));
  folder = receive(channel);
  if (folder.empty())
    std::exit(std::max(finish(), 1));
}

int CompilerProcess::finish() {
  close(std::exchange(channel, -1));
  int status = 0;
  waitpid(process, &status, 0);
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

std::optional<int64_t> CompilerProcess::ranksOfParent() {
  const char *ranks = getenv(ranksVariable);
  return ranks == nullptr ? std::nullopt : parseInteger(ranks);
}

void CompilerProcess::deliver(const std::string &folder) {
  const char *number = getenv(channelVariable);
  const auto channel = static_cast<int>(parseInteger(number == nullptr ? "" : number).value_or(-1));
  if (send(channel, folder.data(), folder.size(), MSG_NOSIGNAL) < 0)
    refuse("the process that this one compiles for has gone");
  shutdown(channel, SHUT_WR);
  receive(channel);
}

} // namespace gradc::cli
