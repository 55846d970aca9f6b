#include "test/runtime/Support.h"

#include <cmath>

namespace gradc::test {
namespace {

using Loop = LinearTest;

std::vector<int64_t> launchesOf(Trainer &trainer, const std::function<void()> &body) {
  std::vector<int64_t> launches;
  trainer.setTrace(
      [](void *list, int64_t launch) {
        static_cast<decltype(launches) *>(list)->push_back(launch);
      },
      &launches);
  body();
  trainer.setTrace(nullptr, nullptr);
  return launches;
}

Floats scaled(Floats values, double factor) {
  for (float &value : values)
    value *= static_cast<float>(factor);
  return values;
}

TEST_F(Loop, InfersWithoutLabelsFromWeightsInTheOnnxLayout) {
  Floats logits(2);
  EXPECT_THAT(trainer.outputShape({rows(0, 3)[0]}, 0), ElementsAre(3, 2));
  trainer.infer({rows(0, 1)[0]}, {{logits, {1, 2}}});
  EXPECT_THAT(logits, near({-0.3F, 0.7F}));
  EXPECT_NEAR(trainer.evalStep(rows(0, 1)).loss, std::log(1 + std::exp(1.0)), 1e-6);
}

TEST_F(Loop, StepIsFusedUnlessGradientsAreNeeded) {
  const auto step = [&] { trainer.step(batch); };
  EXPECT_THAT(launchesOf(trainer, step), ElementsAre(Forward, Backward, FusedUpdate));
  const auto twoPhases = ElementsAre(Forward, Backward, Norm, Update);
  trainer.trainStep(batch);
  EXPECT_THAT(launchesOf(trainer, step), twoPhases);
  change([](auto &s) { s.clip_norm = 1; });
  EXPECT_THAT(launchesOf(trainer, step), twoPhases);
  change([](auto &s) { s.clip_norm = 0, s.skip_non_finite = 1; });
  EXPECT_THAT(launchesOf(trainer, step), twoPhases);
}

TEST_F(Loop, FusedStepEqualsItsThreeParts) {
  Trainer other = make(program);
  for (int i = 0; i < 3; ++i) {
    const double loss = trainer.step(batch).loss;
    EXPECT_EQ(other.trainStep(batch).loss, loss);
    EXPECT_EQ(other.optimizerStep().loss, loss);
    other.zeroGrad();
  }
  EXPECT_EQ(other.saveToMemory(), trainer.saveToMemory());
}

TEST_F(Loop, GradientsAddUpUntilTheyAreZeroed) {
  EXPECT_THAT(gradients(), testing::Each(0));
  trainer.trainStep(batch);
  const Floats once = gradients();
  trainer.trainStep(batch, 0.5);
  EXPECT_THAT(gradients(), near(scaled(once, 1.5)));
  trainer.zeroGrad();
  EXPECT_THAT(gradients(), testing::Each(0));
  EXPECT_THAT(refusal(GRADC_INVALID_STATE, [&] { trainer.optimizerStep(); }),
              HasSubstr("no gradients"));
  trainer.trainStep(batch);
  EXPECT_EQ(gradients(), once);
}

TEST_F(Loop, AveragedBatchesEqualOneLargeBatch) {
  labels[1] = -100;
  Trainer large = make(program);
  large.trainStep(batch);
  change([](auto &s) { s.average_batches = 1; });
  for (const auto &part : {rows(1, 1), rows(0, 1), rows(2, 2)})
    trainer.trainStep(part);
  EXPECT_THAT(gradients(), near(large.flat(GRADC_FLAT_GRADIENTS)));
  trainer.setFlat(GRADC_FLAT_GRADIENTS, gradients());

  const gradc_result expected = large.optimizerStep();
  const gradc_result result = trainer.optimizerStep();
  EXPECT_NEAR(result.loss, expected.loss, 1e-6);
  EXPECT_NEAR(result.gradient_norm, expected.gradient_norm, 1e-6);
  EXPECT_EQ(result.loss_weight, 3);
  refusal(GRADC_INVALID_STATE, [&] { change([](auto &s) { s.average_batches = 0; }); });
}

TEST_F(Loop, ClippingScalesToTheNorm) {
  program = linearProgram(GRADC_ABI_OPTIMIZER_SGD);
  trainer = make(program);
  change([](auto &s) { s.learning_rate = 1, s.clip_norm = 1; });
  trainer.setFlat(GRADC_FLAT_TRAINABLE, Floats(8));
  trainer.setGradient("bias", {Floats{3, -4}, {2}});
  EXPECT_EQ(trainer.optimizerStep().gradient_norm, 5);
  EXPECT_THAT(trainer.flat(GRADC_FLAT_TRAINABLE), near({-0.6F, 0.8F, 0, 0, 0, 0, 0, 0}));
}

TEST_F(Loop, SchedulesSetTheLearningRate) {
  const auto rates = [&](gradc_schedule schedule) {
    trainer.resetOptimizer();
    change([&](auto &s) {
      s.learning_rate = 1, s.schedule = schedule, s.warmup_steps = 2, s.total_steps = 5;
    });
    Floats seen(schedule == GRADC_SCHEDULE_CONSTANT ? 7 : 5);
    for (float &rate : seen)
      rate = static_cast<float>(trainer.step(batch).learning_rate);
    return seen;
  };
  EXPECT_THAT(rates(GRADC_SCHEDULE_CONSTANT), near({0, 0.5, 1, 1, 1, 1, 1}));
  EXPECT_THAT(rates(GRADC_SCHEDULE_LINEAR), near({0, 0.5, 1, 2.0F / 3, 1.0F / 3}));
  EXPECT_THAT(rates(GRADC_SCHEDULE_COSINE), near({0, 0.5, 1, 0.75, 0.25}));
  EXPECT_THAT(refusal(GRADC_INVALID_STATE, [&] { trainer.step(batch); }), HasSubstr("schedule"));
}

TEST_F(Loop, ResetOptimizerGivesAFreshOne) {
  const Floats initial = weights();
  trainer.step(batch);
  const Floats first = weights();
  trainer.step(rows(1, 2));
  trainer.setFlat(GRADC_FLAT_ALL, initial);
  trainer.resetOptimizer();
  trainer.step(batch);
  EXPECT_EQ(weights(), first);
}

TEST_F(Loop, NonFiniteUpdateIsReportedOrSkipped) {
  const Floats before = weights();
  x[0] = NAN;
  change([](auto &s) { s.skip_non_finite = 1; });
  const gradc_result skipped = trainer.step(batch);
  EXPECT_FALSE(skipped.finite || skipped.updated);
  trainer.trainStep(rows(1, 2));
  EXPECT_FALSE(trainer.step(batch).updated);
  trainer.setGradient("bias", {Floats{INFINITY, 0}, {2}});
  EXPECT_FALSE(trainer.optimizerStep().updated);
  EXPECT_EQ(weights(), before);
  EXPECT_EQ(trainer.progress().skipped, 3);
  EXPECT_EQ(trainer.progress().step, 0);

  trainer.zeroGrad();
  change([](auto &s) { s.skip_non_finite = 0; });
  const gradc_result applied = trainer.step(batch);
  EXPECT_TRUE(!applied.finite && applied.updated);
}

TEST_F(Loop, BackwardRunsComeInAnyOrder) {
  trainer.trainStep(rows(0, 3));
  trainer.trainStep(rows(3, 1), 2);
  const Floats expected = gradients();
  Floats expectedInput(3);
  trainer.getGradient("x", {expectedInput, {1, 3}});
  trainer.zeroGrad();

  RunState first = trainer.forward(rows(0, 3));
  RunState second = trainer.forward(rows(3, 1));
  Floats input(3);
  trainer.backward(second, {}, 2, {{input, {1, 3}}});
  trainer.backward(first);
  EXPECT_THAT(gradients(), near(expected));
  EXPECT_EQ(input, expectedInput);
}

TEST_F(Loop, BackwardStartsFromOutputGradients) {
  RunState state = trainer.forward(rows(0, 1));
  EXPECT_THAT(
      refusal(GRADC_INVALID_ARGUMENT, [&] { trainer.backward(state, {{Floats(4), {2, 2}}}); }),
      HasSubstr("the gradient of output 'logits' must have shape [1, 2], not [2, 2]"));
  trainer.backward(state, {{Floats{1, 10}, {1, 2}}}, 0);
  EXPECT_THAT(gradients(), near({1, 10, 1, 10, 2, 20, 3, 30}));
}

TEST_F(Loop, StaleRunStatesAreRefused) {
  RunState used = trainer.forward(batch);
  RunState stale = trainer.forward(batch);
  RunState orphan = make(program).forward(batch);
  trainer.backward(used);
  EXPECT_THAT(refusal(GRADC_INVALID_STATE, [&] { trainer.backward(used); }),
              HasSubstr("been used"));
  trainer.optimizerStep();
  EXPECT_THAT(refusal(GRADC_INVALID_STATE, [&] { trainer.backward(stale); }),
              HasSubstr("parameters changed"));
  EXPECT_THAT(refusal(GRADC_INVALID_ARGUMENT, [&] { trainer.backward(orphan); }),
              HasSubstr("another trainer"));
}

TEST_F(Loop, FlatLayoutIsByName) {
  const FlatLayout all(&program, GRADC_FLAT_ALL);
  const FlatLayout trainable(&program, GRADC_FLAT_TRAINABLE);
  EXPECT_THAT(all.offsets, ElementsAre(4, 0, 2, 3));
  EXPECT_THAT(trainable.offsets, ElementsAre(2, 0, -1, -1));
  EXPECT_NE(all.hash, trainable.hash);
  EXPECT_EQ(trainable.hash, FlatLayout(&program, GRADC_FLAT_GRADIENTS).hash);
  Floats weight(6);
  trainer.getParameter("weight", {weight, {3, 2}});
  EXPECT_THAT(weight, ElementsAre(0.1F, 0.2F, 0.3F, -0.4F, -0.5F, 0.6F));
}

} // namespace
} // namespace gradc::test
