// The runtime's promises, on the network of the examples as the compiler builds it.
#include "cnn.h"
#include "runtime/platform/Files.h"
#include "test/runtime/Support.h"

#include <cmath>
#include <random>

namespace gradc::test {
namespace {

class Compiled : public testing::Test {
protected:
  Compiled() {
    std::mt19937 random(1);
    std::ranges::generate(images, [&] { return static_cast<float>(random() % 256); });
    std::ranges::generate(labels, [&] { return random() % 10; });
  }

  static Trainer make(int threads) { return {cnn_program(), CNN_WEIGHTS, {.threads = threads}}; }

  std::vector<TensorView> rows(size_t first, int64_t count) const {
    return {{std::span(images).subspan(first * 784, count * 784), {count, 1, 28, 28}},
            {std::span(labels).subspan(first, count), {count}}};
  }

  Floats images = Floats(64 * 784);
  std::vector<int64_t> labels = std::vector<int64_t>(64);
};

TEST_F(Compiled, StepAllocatesNothing) {
  Trainer trainer = make(2);
  const auto full = rows(0, 64);
  const auto small = rows(0, 5);
  EXPECT_EQ(countAllocations([&] {
              trainer.step(full);
              trainer.trainStep(small);
              trainer.step(full);
              trainer.evalStep(small);
            }),
            0);
}

TEST_F(Compiled, AnyThreadsGiveTheSameBits) {
  const auto train = [&](int threads) {
    Trainer trainer = make(threads);
    for (const int size : {64, 1, 37})
      trainer.step(rows(0, size));
    trainer.trainStep(rows(3, 13));
    trainer.setProperty("norm", trainer.step(rows(0, 64)).gradient_norm);
    return trainer.saveToMemory();
  };
  const auto expected = train(1);
  for (const int threads : {2, 3, 7})
    EXPECT_TRUE(train(threads) == expected) << threads;
}

TEST_F(Compiled, TwoForwardRunsTakeTheirBackwardRunsInReverse) {
  Trainer trainer = make(2);
  trainer.trainStep(rows(0, 23));
  trainer.trainStep(rows(23, 6), 3);
  const Floats expected = trainer.flat(GRADC_FLAT_GRADIENTS);
  trainer.zeroGrad();

  RunState first = trainer.forward(rows(0, 23));
  RunState second = trainer.forward(rows(23, 6));
  // Neither the inputs nor the workspace may be needed any more.
  std::ranges::fill(images, NAN);
  trainer.evalStep(rows(0, 64));
  trainer.backward(second, {}, 3);
  trainer.backward(first);
  EXPECT_THAT(trainer.flat(GRADC_FLAT_GRADIENTS), near(expected, 1e-5F));
}

TEST_F(Compiled, LabelOutOfRangeChangesNothing) {
  Trainer trainer = make(2);
  trainer.step(rows(0, 8));
  const auto before = trainer.saveToMemory();
  labels[5] = 10;
  EXPECT_THAT(refusal(GRADC_INVALID_DATA, [&] { trainer.step(rows(0, 8)); }),
              HasSubstr("label 10"));
  EXPECT_TRUE(trainer.saveToMemory() == before);
}

TEST_F(Compiled, TrainerFromMemoryExportsWithNoFile) {
  const Trainer original = make(1);
  const std::string path = testing::TempDir() + "gradc-export-" + std::to_string(getpid());
  Trainer trainer(cnn_program(), original.saveToMemory());
  trainer.step(rows(0, 8));
  trainer.exportOnnx(rt::Source(CNN_TEMPLATE).bytes(), path);
  const rt::Source exported(path);
  std::remove(path.c_str());

  Floats weight(32 * 16 * 9);
  trainer.getParameter("conv2.weight", {weight, {32, 16, 3, 3}});
  EXPECT_NE(rt::asText(exported.bytes()).find(rt::asText(std::as_bytes(std::span(weight)))),
            std::string_view::npos);
}

} // namespace
} // namespace gradc::test
