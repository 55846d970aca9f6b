#include "tools/gradc/Answer.h"
#include "tools/gradc/Console.h"

#include <algorithm>
#include <csignal>

using namespace gradc::cli;

namespace {

enum ExitStatus : uint8_t { Done = 0, Failed = 1, WrongUsage = 2 };

std::string overview(const std::vector<Command> &commands) {
  std::string text =
      "gradc compiles an ONNX model into an object file that trains it.\n\n"
      "Usage:\n  gradc COMMAND [FLAGS]\n  gradc COMMAND --help\n  gradc --version\n\n";
  for (const Command &command : commands)
    text += concat("  ", command.name, std::string(9 - command.name.size(), ' '), command.summary,
                   "\n");
  return text + "\nExample:\n  " + trainCommand().example;
}

/// How to tell of a failure, which depends on how far the command line was read.
struct Failures {
  ExitStatus report(const std::exception &error) const {
    const bool isUsage = dynamic_cast<const UsageError *>(&error) != nullptr;
    std::string message = error.what();
    if (isUsage)
      message += concat("\nSee '", helpCommand, "'.");
    if (dynamic_cast<const std::bad_alloc *>(&error) != nullptr)
      message = "out of memory";
    std::fflush(stdout);
    if (asJson && std::ferror(stdout) == 0)
      printFailure(error, message);
    else
      note("error: ", message);
    return isUsage ? WrongUsage : Failed;
  }

  std::string helpCommand = "gradc --help";
  bool asJson = false;
};

void dispatch(std::span<char *> words, Failures &failures) {
  const std::vector<Command> commands{
      compileCommand(), inspectCommand(), runCommand(),   trainCommand(),   evalCommand(),
      exportCommand(),  checkCommand(),   benchCommand(), convertCommand(), cachedCommand()};
  if (words.empty()) {
    note(overview(commands), "\n");
    throw UsageError("expected a command");
  }
  const std::string_view name = words.front();
  if (name == "--help" || name == "-h" || name == "help") {
    print(overview(commands));
    return;
  }
  if (name == "--version") {
    print("gradc ", GRADC_VERSION);
    return;
  }
  for (const Command &command : commands) {
    if (command.name != name)
      continue;
    failures = {concat("gradc ", name, " --help"),
                command.answers && std::ranges::count(words, std::string_view("--json")) != 0};
    if (const auto arguments = parse(command, words))
      command.run(*arguments);
    return;
  }
  throw UsageError("unknown command '", name, "'");
}

} // namespace

int main(int argc, char **argv) {
  // A limit on file size should fail a write, as a full disk does, and not kill the process.
  std::signal(SIGXFSZ, SIG_IGN);
  Failures failures;
  try {
    dispatch(std::span(argv, argc).subspan(1), failures);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
      refuse("cannot write to standard output");
    return Done;
  } catch (const std::exception &error) {
    return failures.report(error);
  }
}
