#include "train/data/WatchedFile.h"

#include <atomic>
#include <csignal>
#include <fcntl.h>
#include <list>
#include <mutex>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

namespace gradc::data {
namespace {

using Stamp = std::tuple<off_t, time_t, long>;

Stamp stampOf(int descriptor) {
  struct stat status{};
  fstat(descriptor, &status);
  return {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

struct Watch {
  explicit Watch(const std::string &path)
      : source(path), descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC)),
        stamp(stampOf(descriptor)) {}
  Watch(const Watch &) = delete;
  Watch &operator=(const Watch &) = delete;
  ~Watch() { close(descriptor); }

  rt::Source source;
  int descriptor;
  Stamp stamp;
  std::atomic<bool> hasFaulted = false;
};

/// A fault is handled on the thread that reads, so its list is whole then.
std::list<Watch> &watches() {
  thread_local std::list<Watch> all;
  return all;
}

/// The application's, which gets every other fault.
struct sigaction earlierAction;

void replaceByZeros(int signal, siginfo_t *fault, void *context) {
  const auto *address = static_cast<const std::byte *>(fault->si_addr);
  for (Watch &watch : watches()) {
    const Bytes bytes = watch.source.bytes();
    if (address >= bytes.data() && address < bytes.data() + bytes.size() &&
        mmap(const_cast<std::byte *>(bytes.data()), bytes.size(), PROT_READ,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED) {
      watch.hasFaulted = true;
      return;
    }
  }
  if ((earlierAction.sa_flags & SA_SIGINFO) != 0) {
    earlierAction.sa_sigaction(signal, fault, context);
  } else if (earlierAction.sa_handler != SIG_DFL && earlierAction.sa_handler != SIG_IGN) {
    earlierAction.sa_handler(signal);
  } else {
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  }
}

void catchFaults() {
  struct sigaction action{};
  action.sa_sigaction = replaceByZeros;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, &earlierAction);
}

} // namespace

Blob watchFile(const std::string &path) {
  const auto watch = watches().emplace(watches().end(), path);
  static std::once_flag once;
  std::call_once(once, catchFaults);
  return {watch->source.name(), watch->source.bytes(),
          std::shared_ptr<const void>(&*watch, [watch](const void *) { watches().erase(watch); })};
}

void requireUnchangedFiles() {
  for (const Watch &watch : watches())
    if (watch.hasFaulted || stampOf(watch.descriptor) != watch.stamp)
      rt::fail(GRADC_IO_ERROR, watch.source.name(),
               " changed while it was in use: write new data under another name");
}

} // namespace gradc::data
