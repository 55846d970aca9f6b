// The training library's C API and its wrapper. test/python/test_fit.py has whole jobs.
#include "cnn.h"

#include <gmock/gmock.h>
#include <gradc/train.hpp>

#include <barrier>
#include <cmath>
#include <filesystem>
#include <random>
#include <thread>
#include <unistd.h>

namespace gradc {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pointwise;
using testing::ThrowsMessage;

constexpr int64_t sampleCount = 20;
constexpr int64_t side = 28;
constexpr int64_t pixelCount = side * side;

class FitTest : public testing::Test {
protected:
  FitTest() {
    std::mt19937 random(1);
    std::ranges::generate(pixels, [&] { return static_cast<uint8_t>(random()); });
    std::ranges::generate(labels, [&] { return static_cast<int32_t>(random() % 10); });
    std::filesystem::create_directory(folder);
  }
  ~FitTest() override { std::filesystem::remove_all(folder); }

  static Trainer fresh() { return {cnn_program(), CNN_WEIGHTS, {.threads = 1}}; }

  Dataset inMemory() const {
    return Dataset::fromMemory({{pixels, {sampleCount, 1, side, side}}, {labels, {sampleCount}}});
  }

  /// As the model takes them.
  std::vector<TensorView> batchOf(std::span<const int64_t> indices) {
    batchPixels.clear();
    batchLabels.clear();
    for (const int64_t index : indices) {
      std::copy_n(&pixels[index * pixelCount], pixelCount, std::back_inserter(batchPixels));
      batchLabels.push_back(labels[index]);
    }
    const int64_t size = std::ssize(indices);
    return {{batchPixels, {size, 1, side, side}}, {batchLabels, {size}}};
  }

  std::vector<float> weightsAfter(const Dataset &data, const FitOptions &options) {
    Trainer trainer = fresh();
    fit(trainer, data, options);
    return trainer.flat(GRADC_FLAT_ALL);
  }

  std::vector<uint8_t> pixels = std::vector<uint8_t>(sampleCount * pixelCount);
  std::vector<int32_t> labels = std::vector<int32_t>(sampleCount);
  std::vector<float> batchPixels;
  std::vector<int64_t> batchLabels;
  std::filesystem::path folder =
      std::filesystem::temp_directory_path() / ("gradc-fit-test-" + std::to_string(getpid()));
  std::string checkpoint = folder / "tuned.safetensors";
};

auto refuses(const char *words) { return ThrowsMessage<RuntimeError>(HasSubstr(words)); }

TEST_F(FitTest, TakesTheStepsOfALoopByHand) {
  Trainer byHand = fresh();
  for (int64_t first = 0; first < 2 * sampleCount; first += 4) {
    const int64_t at = first % sampleCount;
    byHand.step(batchOf(std::array{at, at + 1, at + 2, at + 3}));
  }
  EXPECT_EQ(weightsAfter(inMemory(), {.epochs = 2, .batchSize = 4, .noShuffle = true}),
            byHand.flat(GRADC_FLAT_ALL));
}

TEST_F(FitTest, ACallbackGivesTheBitsOfMemory) {
  const Dataset made =
      Dataset::fromCallback(sampleCount, [&](auto indices) { return batchOf(indices); });
  const FitOptions options{.epochs = 2, .batchSize = 6, .accumulate = 2, .evalSplit = 0.25};
  EXPECT_EQ(weightsAfter(made, options), weightsAfter(inMemory(), options));
}

TEST_F(FitTest, ReportsEachStepAndEpochAndPrintsNothing) {
  Trainer trainer = fresh();
  std::vector<int64_t> steps, epochEnds;
  std::string notes;
  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();
  const gradc_fit_progress end =
      fit(trainer, inMemory(), {.epochs = 2, .batchSize = 8, .evalData = inMemory()},
          {.onNote = [&](const std::string &text) { notes += text; },
           .onStep = [&](const auto &now) { steps.push_back(now.step); },
           .onEpoch =
               [&](const auto &now) {
                 epochEnds.push_back(now.step);
                 EXPECT_EQ(now.evaluated, 1);
                 EXPECT_NEAR(now.evaluation.loss, evaluate(trainer, inMemory()).loss, 1e-5);
               }});
  EXPECT_EQ(testing::internal::GetCapturedStderr() + testing::internal::GetCapturedStdout(), "");
  EXPECT_THAT(steps, ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_THAT(epochEnds, ElementsAre(3, 6));
  EXPECT_THAT(notes, HasSubstr("learning rate: 0.001"));
  EXPECT_EQ(end.epoch, 2);
  EXPECT_TRUE(std::isnan(end.evaluation.r2));
  EXPECT_TRUE(std::filesystem::is_empty(folder));
}

TEST_F(FitTest, AStopOrAnExceptionSavesAndTheRunGoesOn) {
  FitOptions options{.epochs = 3, .batchSize = 8};
  const std::vector<float> unbroken = weightsAfter(inMemory(), options);
  options.checkpoint = checkpoint;
  options.resume = true;

  Trainer first = fresh();
  const auto end =
      fit(first, inMemory(), options, {.shouldStop = [&] { return first.progress().step == 2; }});
  EXPECT_THAT((std::array{end.step, end.total_steps}), ElementsAre(2, 9));
  Trainer second = fresh();
  const auto fail = [](const gradc_fit_progress &now) {
    if (now.step == 5)
      throw std::out_of_range("of the application");
  };
  EXPECT_THROW(fit(second, inMemory(), options, {.onStep = fail}), std::out_of_range);
  EXPECT_EQ(Trainer(cnn_program(), checkpoint).progress().step, 5);
  EXPECT_EQ(weightsAfter(inMemory(), {.checkpoint = checkpoint, .resume = true}), unbroken);
}

TEST_F(FitTest, RefusesWhatMakesNoSense) {
  Trainer trainer = fresh();
  const auto fitting = [&](const FitOptions &options) {
    return [&, options] { fit(trainer, inMemory(), options); };
  };
  EXPECT_THAT(fitting({.epochs = 1, .steps = 1}), refuses("epochs or steps"));
  EXPECT_THAT(fitting({.batchSize = -1}), refuses("batch_size is -1"));
  EXPECT_THAT(fitting({.batchSize = 65}), refuses("batches of 1..64"));
  EXPECT_THAT(fitting({.learningRate = NAN}), refuses("learning_rate"));
  EXPECT_THAT(fitting({.evalSplit = 1}), refuses("eval_split"));
  EXPECT_THAT(fitting({.resume = true}), refuses("needs a checkpoint"));
  EXPECT_THAT(fitting({.checkpoint = CNN_WEIGHTS}), refuses("would replace"));
  EXPECT_THAT([&] { standardize(trainer, inMemory()); }, refuses("--standardize"));
  EXPECT_THAT([&] { fit(trainer, "missing.npz"); }, refuses("missing.npz"));
  EXPECT_EQ(gradc_fit(nullptr, nullptr, nullptr, nullptr, nullptr), GRADC_INVALID_ARGUMENT);
  EXPECT_EQ(gradc_fit(trainer.handle(), nullptr, nullptr, nullptr, nullptr),
            GRADC_INVALID_ARGUMENT);
  EXPECT_EQ(trainer.progress().step, 0);
}

TEST_F(FitTest, RefusesBadSamples) {
  Trainer trainer = fresh();
  const TensorView images(pixels, {sampleCount, 1, side, side});
  EXPECT_THAT([&] { fit(trainer, Dataset::fromMemory({images})); }, refuses("'labels' is missing"));
  DLTensor strided = images.dlpack();
  std::array<int64_t, 4> strides{1, 1, sampleCount, sampleCount * side};
  strided.strides = strides.data();
  EXPECT_THAT([&] { Dataset::fromMemory({strided}); }, refuses("not dense"));

  const Dataset stuck = Dataset::fromCallback(9, [&](auto) { return batchOf(std::array{0L}); });
  EXPECT_THAT([&] { fit(trainer, stuck); }, refuses("a batch of 9, and gave one of 1"));
  const Dataset failing = Dataset::fromCallback(
      9, [](auto) -> std::vector<TensorView> { throw std::out_of_range("no camera"); });
  EXPECT_THROW(fit(trainer, failing), std::out_of_range);
  labels.back() = 10;
  EXPECT_THAT([&] { fit(trainer, inMemory()); }, refuses("10"));
  EXPECT_EQ(trainer.progress().step, 0);
}

/// Two members of a group, on threads.
class Pair {
public:
  void run(const std::function<void(const gradc_group &)> &work) {
    const std::jthread other(work, gradc_group{1, 2, sum<1>, this});
    work({0, 2, sum<0>, this});
  }

private:
  template <typename T>
  void addUp(size_t count) const {
    for (size_t i = 0; i < count; ++i)
      static_cast<T *>(parts[1])[i] = static_cast<T *>(parts[0])[i] +=
          static_cast<T *>(parts[1])[i];
  }

  template <int Rank>
  static const char *sum(void *context, void *values, size_t count, gradc_type type) {
    Pair &pair = *static_cast<Pair *>(context);
    pair.parts[Rank] = values;
    pair.meeting.arrive_and_wait();
    if (Rank == 0 && type == GRADC_FLOAT32)
      pair.addUp<float>(count);
    else if (Rank == 0)
      type == GRADC_INT64 ? pair.addUp<int64_t>(count) : pair.addUp<double>(count);
    pair.meeting.arrive_and_wait();
    return nullptr;
  }

  std::barrier<> meeting{2};
  std::array<void *, 2> parts{};
};

TEST_F(FitTest, RanksFollowOneProcessAndThenGoOnAlone) {
  const auto lossesOf = [&](Trainer &trainer, const std::optional<gradc_group> &group) {
    std::vector<double> losses;
    fit(trainer, inMemory(), {.epochs = 2, .batchSize = 8, .group = group},
        {.onStep = [&](const auto &now) { losses.push_back(now.result.loss); }});
    return losses;
  };
  Trainer alone = fresh();
  const std::vector<double> expected = lossesOf(alone, std::nullopt);
  Pair().run([&](const gradc_group &group) {
    Trainer trainer = fresh();
    const std::vector<double> losses = lossesOf(trainer, group);
    if (group.rank == 0) {
      EXPECT_THAT(losses, Pointwise(testing::DoubleNear(1e-3), expected));
      EXPECT_EQ(trainer.step(batchOf(std::array{0L, 1L})).updated, 1);
    }
  });
}

TEST_F(FitTest, ARankThatCannotStartLeavesNoneWaiting) {
  Pair().run([&](const gradc_group &group) {
    Trainer trainer = fresh();
    const Dataset data = group.rank == 0 ? inMemory() : Dataset("missing.npz");
    EXPECT_THAT([&] { fit(trainer, data, {.group = group}); },
                refuses(group.rank == 0 ? "another rank failed" : "missing.npz"));
  });
}

} // namespace
} // namespace gradc
