#include "tools/gradc/Interrupts.h"

#include "tools/gradc/Console.h"

#include <atomic>
#include <csignal>

namespace gradc::cli {
namespace {

std::atomic<bool> interrupted = false;
std::atomic<double> firstAsked = 0;

void askToStop(int signal) {
  interrupted = true;
  if (signal != SIGINT && signal != SIGTERM)
    return;
  // `timeout` and launchers send one request twice: to the process, and to its group.
  if (firstAsked == 0) {
    firstAsked = now();
  } else if (now() > firstAsked + 1) {
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  }
}

} // namespace

void catchInterrupts() {
  struct sigaction action{};
  action.sa_handler = askToStop;
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM, SIGXCPU})
    sigaction(signal, &action, nullptr);
  // Whoever ignores these, as `nohup` does, wants the run to go on.
  for (const int signal : {SIGHUP, SIGPIPE})
    if (struct sigaction present{};
        sigaction(signal, nullptr, &present) == 0 && present.sa_handler != SIG_IGN)
      sigaction(signal, &action, nullptr);
}

bool isInterrupted() { return interrupted; }

} // namespace gradc::cli
