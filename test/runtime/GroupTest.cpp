#include "runtime/group/Exchange.h"
#include "test/runtime/Members.h"
#include "test/runtime/Support.h"

#include <cmath>

namespace gradc::test {
namespace {

class Groups : public LinearTest {
protected:
  static void edit(Trainer &member, const std::function<void(gradc_settings &)> &how) {
    gradc_settings settings = member.settings();
    how(settings);
    member.setSettings(settings);
  }

  static float seen(const Trainer &member) {
    Floats value(1);
    const auto parameters = describe(member.program(), GRADC_PARAMETER);
    const auto info =
        std::ranges::find(parameters, std::string_view("seen"), &gradc_tensor_info::name);
    member.getParameter("seen", {value, std::span(info->max_shape, info->rank)});
    return value[0];
  }

  static gradc_group alone() {
    return {.size = 1, .sum = [](void *failure, void *, size_t, gradc_type) {
              return failure == nullptr ? nullptr : *static_cast<const char **>(failure);
            }};
  }
};

TEST_F(Groups, UnevenPartsAndAnIdleMemberEqualOneBatch) {
  labels[1] = -100;
  const auto settings = [](gradc_settings &s) {
    s.average_batches = 1;
    s.clip_norm = 0.5;
    s.learning_rate = 0.1;
  };
  change(settings);
  std::vector<gradc_result> expected;
  for (int step = 0; step < 3; ++step)
    expected.push_back(trainer.step(batch));

  const std::array parts{rows(0, 3), std::vector<TensorView>(), rows(3, 1)};
  std::array<std::vector<std::byte>, 3> checkpoints;
  asGroup(3, [&](const gradc_group &group) {
    Trainer member = make(program);
    edit(member, settings);
    member.joinGroup(group);
    for (const gradc_result &whole : expected) {
      if (group.rank != 1)
        member.trainStep(parts[group.rank]);
      const gradc_result result = member.optimizerStep();
      member.zeroGrad();
      EXPECT_NEAR(result.loss, whole.loss, 1e-6);
      EXPECT_NEAR(result.gradient_norm, whole.gradient_norm, 1e-6);
      EXPECT_EQ(result.loss_weight, 3);
    }
    EXPECT_THAT(member.flat(GRADC_FLAT_TRAINABLE), near(trainer.flat(GRADC_FLAT_TRAINABLE), 1e-5));
    // Two valid labels saw 1 in each step, and one saw 3.
    EXPECT_NEAR(seen(member) - seen(make(program)), 3 * (2 * 1 + 3) / 3.0, 1e-5);
    checkpoints[group.rank] = member.saveToMemory();
  });
  EXPECT_THAT(checkpoints, testing::Each(checkpoints[0]));
}

TEST_F(Groups, GradientsAreAveragedUnlessTheGroupAddsThem) {
  for (const int adds : {0, 1}) {
    trainer.zeroGrad();
    trainer.trainStep(batch, 1 + adds);
    asGroup(2, [&](gradc_group group) {
      Trainer member = make(program);
      group.add_gradients = adds;
      member.joinGroup(group);
      member.trainStep(rows(2 * static_cast<size_t>(group.rank), 2));
      member.reduceGradients();
      member.reduceGradients();
      EXPECT_THAT(member.flat(GRADC_FLAT_GRADIENTS), near(gradients()));
      EXPECT_THAT(refusal(GRADC_INVALID_STATE, [&] { member.trainStep(batch); }),
                  HasSubstr("zero_grad"));
    });
  }
}

TEST_F(Groups, JoiningGivesEveryMemberTheStateOfRankZero) {
  change([](gradc_settings &s) { s.seed = 7; });
  trainer.step(batch);
  const auto checkpoint = trainer.saveToMemory();
  asGroup(2, [&](const gradc_group &group) {
    Trainer member(&program, {.threads = 1});
    EXPECT_THAT(refusal(GRADC_INVALID_STATE, [&] { member.joinGroup(group); }),
                HasSubstr("rank 0 has no weights"));
    if (group.rank == 0)
      member.load(checkpoint);
    member.joinGroup(group);
    EXPECT_EQ(member.saveToMemory(), checkpoint);
  });
}

TEST_F(Groups, AllSkipWhenOneIsNotFinite) {
  x[6] = NAN;
  asGroup(3, [&](const gradc_group &group) {
    Trainer member = make(program);
    edit(member, [](gradc_settings &s) { s.skip_non_finite = 1; });
    member.joinGroup(group);
    const gradc_result result = group.rank == 2
                                    ? member.optimizerStep()
                                    : member.step(rows(2 * static_cast<size_t>(group.rank), 2));
    EXPECT_EQ(result.updated, 0);
    EXPECT_EQ(member.flat(GRADC_FLAT_ALL), weights());
  });
}

TEST_F(Groups, AllRefuseWhatOnlyOneGotWrong) {
  const gradc_program other = linearProgram(GRADC_ABI_OPTIMIZER_SGD);
  asGroup(2, [&](const gradc_group &group) {
    Trainer stranger = make(group.rank == 0 ? program : other);
    EXPECT_THAT(refusal(GRADC_INCOMPATIBLE, [&] { stranger.joinGroup(group); }),
                HasSubstr("rank 0 and rank 1 differ"));
    Trainer member = make(program);
    member.joinGroup(group);
    EXPECT_THAT(refusal(GRADC_INVALID_STATE, [&] { member.optimizerStep(); }),
                HasSubstr("no member has gradients"));
    member.setProgress({.step = group.rank});
    EXPECT_THAT(refusal(GRADC_INVALID_STATE, [&] { member.step(batch); }),
                HasSubstr("rank 1 at step 1"));
  });
}

TEST_F(Groups, AFailedSumUpdatesNothing) {
  const char *failure = nullptr;
  gradc_group group = alone();
  group.context = static_cast<void *>(&failure);
  trainer.joinGroup(group);
  const Floats before = trainer.flat(GRADC_FLAT_TRAINABLE);
  failure = "the cable is out";
  EXPECT_THAT(refusal(GRADC_HOST_FAILED, [&] { trainer.step(batch); }), HasSubstr(failure));
  EXPECT_EQ(trainer.flat(GRADC_FLAT_TRAINABLE), before);
  EXPECT_THAT(gradients(), testing::Each(0));
  trainer.leaveGroup();
  EXPECT_EQ(trainer.step(batch).updated, 1);
}

TEST_F(Groups, AStepAllocatesNothing) {
  trainer.joinGroup(alone());
  EXPECT_EQ(countAllocations([&] { trainer.step(batch); }), 0);
}

TEST_F(Groups, WrongGroupsAreRefused) {
  refusal(GRADC_INVALID_STATE, [&] { trainer.reduceGradients(); });
  refusal(GRADC_INVALID_ARGUMENT, [&] { trainer.joinGroup({.size = 1}); });
  for (const auto &[rank, size] : {std::pair(-1, 2), {2, 2}, {0, 0}, {0, -1}})
    refusal(GRADC_INVALID_ARGUMENT, [&] { trainer.joinGroup({rank, size, alone().sum}); });
}

TEST(Exchanges, TensorsOfAnySizeAndWidthCrossTheBuckets) {
  asGroup(2, [](const gradc_group &group) {
    const std::array<std::pair<gradc_type, size_t>, 6> tensors{{{GRADC_FLOAT32, 3},
                                                                {GRADC_BFLOAT16, 524'000},
                                                                {GRADC_FLOAT32, 524'301},
                                                                {GRADC_FLOAT16, 999},
                                                                {GRADC_FLOAT32, 0},
                                                                {GRADC_FLOAT64, 5}}};
    rt::Exchange exchange(group, tensors.size());
    std::vector<std::vector<std::byte>> memory;
    for (const auto &[type, count] : tensors) {
      std::vector<std::byte> &bytes = memory.emplace_back(count * rt::elementBytes(type));
      for (size_t i = 0; i < count; ++i)
        rt::storeFloat(type, &bytes[i * rt::elementBytes(type)], (i % 61) * (group.rank + 1));
      exchange.add(type, bytes);
    }
    exchange.flush();
    for (auto bytes = memory.begin(); const auto &[type, count] : tensors) {
      for (size_t i = 0; i < count; ++i)
        ASSERT_EQ(rt::loadFloat(type, &(*bytes)[i * rt::elementBytes(type)]), 3 * (i % 61));
      ++bytes;
    }

    const std::vector<int64_t> own(group.rank == 0 ? 70'000 : 70'001, group.rank + 1);
    std::vector<int64_t> all;
    exchange.gather(own, group.rank * 70'000, 140'001,
                    [&](auto piece) { all.insert(all.end(), piece.begin(), piece.end()); });
    EXPECT_TRUE(std::ranges::is_sorted(all));
    EXPECT_EQ(std::ranges::count(all, 1), 70'000);
    EXPECT_EQ(std::ranges::count(all, 2), 70'001);
  });
}

} // namespace
} // namespace gradc::test
