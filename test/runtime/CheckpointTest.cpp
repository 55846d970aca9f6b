#include "test/runtime/Support.h"

#include <cmath>
#include <csignal>
#include <filesystem>
#include <random>
#include <sys/resource.h>
#include <sys/wait.h>

namespace gradc::test {
namespace {

namespace fs = std::filesystem;

class Checkpoints : public LinearTest {
protected:
  Checkpoints() {
    fs::create_directory(folder);
    trainer.step(batch);
  }
  ~Checkpoints() override { fs::remove_all(folder); }

  const fs::path folder = testing::TempDir() + "gradc-checkpoints-" + std::to_string(getpid());
  const std::string path = folder / "state.safetensors";
};

TEST_F(Checkpoints, ResumeGivesTheSameBits) {
  change([](auto &s) {
    s.learning_rate = 0.1 / 3, s.schedule = GRADC_SCHEDULE_COSINE, s.total_steps = 9,
    s.seed = ~0ULL;
  });
  trainer.setProperty("round", int64_t{-3});
  trainer.setProperty("best", 0.1);
  trainer.setProperty("a \"name\"\n", "naïve");
  trainer.save(path);
  Trainer resumed(&program, path, {.threads = 1});
  trainer.step(batch);
  resumed.step(batch);
  EXPECT_EQ(resumed.saveToMemory(), trainer.saveToMemory());
  EXPECT_EQ(resumed.settings().seed, ~0ULL);
  EXPECT_THAT(resumed.propertyNames(), ElementsAre("a \"name\"\n", "best", "round"));
  EXPECT_EQ(resumed.property("round"), Property(int64_t{-3}));
  EXPECT_EQ(resumed.property("best"), Property(0.1));
  EXPECT_EQ(resumed.property("a \"name\"\n"), Property("naïve"));
}

TEST_F(Checkpoints, OneFromBeforeTheFirstStepClearsTheMoments) {
  Trainer fresh = make(program);
  trainer.load(fresh.saveToMemory());
  trainer.step(batch);
  fresh.step(batch);
  EXPECT_EQ(trainer.saveToMemory(), fresh.saveToMemory());
}

TEST_F(Checkpoints, WithoutOptimizerOnlyWeightsMove) {
  Trainer saved(&program, trainer.saveToMemory(GRADC_WITHOUT_OPTIMIZER));
  Trainer loaded(&program);
  loaded.load(trainer.saveToMemory(), GRADC_WITHOUT_OPTIMIZER);
  EXPECT_EQ(saved.flat(GRADC_FLAT_ALL), weights());
  EXPECT_EQ(saved.progress().step, 0);
  EXPECT_EQ(saved.saveToMemory(), loaded.saveToMemory());
}

TEST_F(Checkpoints, TrainableOnlyKeepsStatisticsAndNeedsTheFrozenWeights) {
  const auto bytes = trainer.saveToMemory(GRADC_TRAINABLE_ONLY);
  Trainer bare(&program, bytes);
  EXPECT_THAT(refusal(GRADC_INVALID_STATE, [&] { bare.step(batch); }), HasSubstr("'gain'"));
  Trainer other = make(program);
  other.load(bytes);
  EXPECT_EQ(other.saveToMemory(), trainer.saveToMemory());
}

TEST_F(Checkpoints, EveryCutAndEveryChangedByteIsRefusedOrHarmless) {
  const auto good = trainer.saveToMemory();
  Trainer target = make(program);
  const auto untouched = target.saveToMemory();
  size_t harmless = 0;
  for (size_t i = 0; i < good.size(); ++i) {
    EXPECT_THAT(refusal(GRADC_INVALID_FILE, [&] { target.load(std::span(good).first(i)); }),
                HasSubstr("cut short"));
    auto damaged = good;
    damaged[i] ^= std::byte(1 << (i % 8));
    if (gradc_load_from_memory(target.handle(), damaged.data(), damaged.size(), 0) == GRADC_OK) {
      ASSERT_EQ(target.saveToMemory(), good) << i;
      target.load(untouched);
      ++harmless;
    }
    ASSERT_EQ(target.saveToMemory(), untouched) << i;
  }
  EXPECT_LT(harmless, 20); // In the padding, or in the key "checksum" itself.
}

TEST_F(Checkpoints, MissingOrForeignIsRefused) {
  EXPECT_THAT(refusal(GRADC_IO_ERROR, [&] { trainer.load(path); }), HasSubstr("No such file"));
  const gradc_program sgd = linearProgram(GRADC_ABI_OPTIMIZER_SGD);
  EXPECT_THAT(refusal(GRADC_INVALID_FILE, [&] { trainer.load(make(sgd).saveToMemory()); }),
              HasSubstr("trained with sgd, and the program uses adamw"));

  gradc_program smaller = program;
  --smaller.parameter_count;
  Trainer other(&smaller);
  other.setFlat(GRADC_FLAT_ALL, Floats(9));
  const auto before = trainer.saveToMemory();
  EXPECT_THAT(refusal(GRADC_INVALID_FILE, [&] { trainer.load(other.saveToMemory()); }),
              HasSubstr("no tensor 'seen'"));
  EXPECT_THAT(refusal(GRADC_INVALID_FILE, [&] { other.load(before); }), HasSubstr("another model"));
  EXPECT_EQ(trainer.saveToMemory(), before);
}

TEST_F(Checkpoints, NonFiniteOneDoesNotReplaceAGoodOne) {
  trainer.save(path);
  trainer.setParameter("bias", {Floats{0, NAN}, {2}});
  EXPECT_THAT(refusal(GRADC_NOT_FINITE, [&] { trainer.save(path, GRADC_ONLY_IF_FINITE); }),
              HasSubstr("'bias'"));
  trainer.load(path);
  EXPECT_TRUE(trainer.step(batch).finite);
}

TEST_F(Checkpoints, FailedWriteLeavesTheLastOneAndNothingElse) {
  trainer.save(path);
  trainer.step(batch);
  // A limit on file size fails the write part of the way through, as a full disk does.
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const rlimit tight{fs::file_size(path) - 20, limit.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  const gradc_status status = gradc_save(trainer.handle(), path.c_str(), 0);
  setrlimit(RLIMIT_FSIZE, &limit);
  EXPECT_EQ(status, GRADC_IO_ERROR);
  EXPECT_EQ(Trainer(&program, path).progress().step, 1);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
}

TEST_F(Checkpoints, SavingFollowsLinksKeepsPermissionsAndSparesFolders) {
  trainer.save(path);
  fs::permissions(path, fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink(path, folder / "link");
  trainer.step(batch);
  trainer.save(folder / "link");
  EXPECT_EQ(Trainer(&program, path).progress().step, 2);
  EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_THAT(refusal(GRADC_IO_ERROR, [&] { trainer.save(folder); }),
              HasSubstr("not a regular file"));
}

TEST_F(Checkpoints, LastOneOpensAfterAKillAtAnyMoment) {
  trainer.setProperty("ballast", std::string(20'000, 'x'));
  trainer.save(path);
  std::mt19937 random(1);
  for (int i = 0; i < 200; ++i) {
    const pid_t child = fork();
    ASSERT_GE(child, 0);
    while (child == 0) {
      trainer.step(batch);
      if (gradc_save(trainer.handle(), path.c_str(), 0) != GRADC_OK)
        _exit(1);
    }
    usleep(random() % 5000);
    kill(child, SIGKILL);
    int status = 0;
    waitpid(child, &status, 0);
    ASSERT_TRUE(WIFSIGNALED(status));
    trainer.load(path);
  }
  EXPECT_GT(trainer.progress().step, 1);
}

using OlderObjects = LinearTest;

TEST_F(OlderObjects, HaveOneLearningRate) {
  program.abi_version = 1;
  trainer.setLrScale("*", 1);
  EXPECT_THAT(refusal(GRADC_INCOMPATIBLE, [&] { trainer.setLrScale("*", 0.5); }),
              HasSubstr("compile it again"));
}

} // namespace
} // namespace gradc::test
