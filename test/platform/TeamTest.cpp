#include "runtime/platform/Team.h"
#include "runtime/platform/Waiting.h"

#include <gtest/gtest.h>

#include <atomic>
#include <thread>

#ifdef __linux__
#include <sys/wait.h>
#include <unistd.h>
#endif

namespace gradc::rt {
namespace {

#if defined(__EMSCRIPTEN__) && !defined(__EMSCRIPTEN_PTHREADS__)

TEST(TeamTest, WithoutThreadsTheCallerWorksAlone) {
  EXPECT_EQ(defaultTeamSize(), 1U);
  std::vector<size_t> members;
  Team(3).run([&](size_t member) { members.push_back(member); });
  EXPECT_EQ(members, std::vector<size_t>{0});
}

#else

/// The first waits for the others, so that none is left out.
unsigned membersOf(Team &team, unsigned size) {
  std::atomic<unsigned> seen = 0;
  team.run([&](size_t member) {
    seen += 1U << member;
    while (member == 0 && seen != (1U << size) - 1)
      std::this_thread::yield();
  });
  return seen;
}

TEST(TeamTest, EveryMemberComesAlsoAfterItHasSlept) {
  Team team(3);
  for (int round = 0; round < 200; ++round) {
    if (round % 50 == 0)
      std::this_thread::sleep_for(std::chrono::milliseconds(30));
    ASSERT_EQ(membersOf(team, 3), 7U);
  }
}

TEST(TeamTest, NoWakeUpIsLost) {
  // Each sleeps at once, where the runtime's threads would first spin.
  std::atomic<uint32_t> turn = 0;
  const auto play = [&](uint32_t own) {
    for (; own < 40000; own += 2) {
      for (uint32_t now = turn; now != own; now = turn)
        sleepWhile(&turn, now);
      announce(turn, own + 1);
    }
  };
  std::thread other(play, 1);
  play(0);
  other.join();
  EXPECT_EQ(turn, 40000U);
}

TEST(TeamTest, NoMemberWorksAfterTheCallHasReturned) {
  Team team(4);
  std::atomic<int> working = 0;
  for (int round = 0; round < 2000; ++round) {
    team.run([&](size_t) {
      ++working;
      std::this_thread::yield();
      --working;
    });
    ASSERT_EQ(working, 0);
  }
}

#endif

#ifdef __linux__
TEST(TeamTest, AForkedChildGetsThreadsOfItsOwnAndEndsTheParentsTeams) {
#ifdef GRADC_EMULATED
  GTEST_SKIP() << "QEMU aborts when a forked child starts a thread";
#endif
  Team used(2);
  auto unused = std::make_unique<Team>(2);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    unused.reset();
    _exit(static_cast<int>(membersOf(used, 2)));
  }
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_TRUE(WIFEXITED(status) && WEXITSTATUS(status) == 3) << status;
}
#endif

} // namespace
} // namespace gradc::rt
