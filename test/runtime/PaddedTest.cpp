// A transformer that packs its tokens, and whose frozen start makes features.
#include "padded.h"
#include "test/runtime/Support.h"

namespace gradc::test {
namespace {

constexpr int64_t length = 12;

class Padded : public testing::Test {
protected:
  Padded() {
    for (int64_t i = 0; i < std::ssize(ids); ++i) {
      ids[i] = 1 + (i * 7 % 20);
      mask[i] = i % length <= i / length * 3 ? 1 : 0;
    }
  }

  static Trainer make() { return {padded_program(), PADDED_WEIGHTS, {.threads = 2}}; }

  std::vector<TensorView> rows(int64_t first, int64_t count) const {
    return {{std::span(ids).subspan(first * length, count * length), {count, length}},
            {std::span(mask).subspan(first * length, count * length), {count, length}},
            {std::span(labels).subspan(first, count), {count}}};
  }

  std::vector<std::byte> featuresOf(const std::vector<TensorView> &batch, size_t count) {
    std::vector<std::byte> bytes(count *
                                 trainer.describeFeatures(GRADC_TRAINING, batch).sample_bytes);
    trainer.computeFeatures(GRADC_TRAINING, batch, bytes);
    return bytes;
  }

  std::vector<int64_t> ids = std::vector<int64_t>(4 * length), mask = ids;
  std::vector<int64_t> labels{0, 4, 2, 1};
  Trainer trainer = make();
};

TEST_F(Padded, StepsAllocateNothing) {
  const auto full = rows(0, 4);
  const auto small = rows(1, 2);
  const std::vector<std::byte> features = featuresOf(full, 4);
  EXPECT_EQ(countAllocations([&] {
              trainer.step(full);
              trainer.trainStep(small);
              trainer.useFeatures(GRADC_TRAINING, features);
              trainer.step(full);
              trainer.evalStep(small);
            }),
            0);
}

TEST_F(Padded, FeaturesOfOtherBatchesGiveTheSameBits) {
  std::vector<std::byte> features = featuresOf(rows(0, 1), 1);
  ASSERT_FALSE(features.empty());
  std::ranges::copy(featuresOf(rows(1, 3), 3), std::back_inserter(features));
  Trainer plain = make();
  plain.step(rows(0, 4));

  std::ranges::fill(ids, 1);
  trainer.useFeatures(GRADC_TRAINING, features);
  trainer.step(rows(0, 4));
  EXPECT_EQ(trainer.flat(GRADC_FLAT_ALL), plain.flat(GRADC_FLAT_ALL));
}

TEST_F(Padded, FeaturesOfAnotherSizeAreRefused) {
  const std::vector<std::byte> features = featuresOf(rows(0, 2), 2);
  trainer.useFeatures(GRADC_TRAINING, features);
  EXPECT_THAT(refusal(GRADC_INVALID_ARGUMENT, [&] { trainer.step(rows(0, 3)); }),
              testing::HasSubstr("features"));
}

} // namespace
} // namespace gradc::test
