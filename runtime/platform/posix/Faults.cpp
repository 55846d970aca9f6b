#include "runtime/platform/Faults.h"

#include <csignal>
#include <sys/mman.h>

namespace gradc::rt {
namespace {

bool (*mendFault)(const std::byte *) = nullptr;
/// The application's, which gets every other fault.
struct sigaction earlierAction;

void handleFault(int signal, siginfo_t *fault, void *context) {
  if (mendFault(static_cast<const std::byte *>(fault->si_addr)))
    return;
  if ((earlierAction.sa_flags & SA_SIGINFO) != 0) {
    earlierAction.sa_sigaction(signal, fault, context);
  } else if (earlierAction.sa_handler != SIG_DFL && earlierAction.sa_handler != SIG_IGN) {
    earlierAction.sa_handler(signal);
  } else {
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  }
}

} // namespace

void catchReadFaults(bool (*mend)(const std::byte *)) {
  mendFault = mend;
  struct sigaction action{};
  action.sa_sigaction = handleFault;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, &earlierAction);
}

bool replaceByZeros(Bytes mapped) {
  return mmap(const_cast<std::byte *>(mapped.data()), mapped.size(), PROT_READ,
              MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
}

} // namespace gradc::rt
