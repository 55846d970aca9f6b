#include "runtime/platform/Threads.h"

#include "runtime/platform/Waiting.h"

namespace gradc::rt {

size_t threadCount(const gradc_options &options) {
  constexpr int maxThreads = GRADC_MAX_THREADS;
  if (options.threads < 0 || options.threads > maxThreads)
    fail(GRADC_INVALID_ARGUMENT, "the number of threads is ", options.threads, ", not in 1..",
         maxThreads);
  return options.threads == 0 ? std::min<size_t>(defaultTeamSize(), maxThreads) : options.threads;
}

Threads::Threads(const gradc_options &options, std::byte *scratch, size_t scratchStride)
    : options(options), scratch(scratch), scratchStride(scratchStride),
      mailboxes(threadCount(options)),
      team(options.parallel_for == nullptr ? mailboxes.size() : 1) {}

int64_t Threads::run(gradc_abi_partition partition, const gradc_abi_frame &frame) {
  if (mailboxes.size() == 1 || options.parallel_for != nullptr) {
    const KernelFloatMode mode;
    return partition(&frame);
  }

  int64_t status = 0;
  const auto body = [&](size_t thread) {
    const KernelFloatMode mode;
    if (thread != 0) {
      serve(static_cast<int64_t>(thread));
      return;
    }
    status = partition(&frame);
    for (Mailbox &mailbox : mailboxes)
      announce(mailbox.state, Dismissed);
  };
  for (Mailbox &mailbox : mailboxes)
    mailbox.state.store(Idle, std::memory_order_relaxed);
  team.run(std::cref(body));
  return status;
}

int64_t Threads::runAlone(gradc_abi_partition partition, const gradc_abi_frame &frame) {
  aloneMode.emplace();
  const int64_t status = partition(&frame);
  aloneMode.reset();
  return status;
}

void Threads::launch(gradc_abi_task task, const void *closure, int64_t maxWorkers) {
  const Launch launch{task, closure, std::min<int64_t>(maxWorkers, std::ssize(mailboxes))};
  if (launch.workers <= 1 || (aloneMode && options.parallel_for == nullptr)) {
    task(closure, 0, 1, scratch);
  } else if (options.parallel_for == nullptr) {
    offerToTeam(launch);
  } else {
    auto job = [&](int64_t share) {
      const KernelFloatMode mode;
      runShare(launch, share, share);
    };
    options.parallel_for(
        options.context, launch.workers,
        [](void *data, int64_t share) { (*static_cast<decltype(job) *>(data))(share); }, &job);
  }
}

void Threads::runShare(const Launch &launch, int64_t share, int64_t thread) const {
  launch.task(launch.closure, share, launch.workers, scratch + (thread * scratchStride));
}

void Threads::offerToTeam(const Launch &launch) {
  for (int64_t share = 1; share < launch.workers; ++share) {
    mailboxes[share].launch = launch;
    announce(mailboxes[share].state, Offered);
  }
  runShare(launch, 0, 0);
  // A thread that has not started yet is asleep, descheduled, or one that the team left out.
  for (int64_t share = 1; share < launch.workers; ++share)
    if (State state = Offered; mailboxes[share].state.compare_exchange_strong(state, Idle))
      runShare(launch, share, 0);
  for (int64_t share = 1; share < launch.workers; ++share)
    awaitChange(mailboxes[share].state, Running);
}

void Threads::serve(int64_t thread) {
  Mailbox &mailbox = mailboxes[thread];
  while (awaitChange(mailbox.state, Idle) != Dismissed) {
    if (State state = Offered; mailbox.state.compare_exchange_strong(state, Running)) {
      runShare(mailbox.launch, thread, thread);
      announce(mailbox.state, Idle);
    }
  }
}

} // namespace gradc::rt
