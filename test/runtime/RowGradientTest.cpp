#include "test/runtime/Members.h"
#include "test/runtime/Support.h"

#include <cmath>
#include <cstring>
#include <random>

namespace gradc::test {
namespace {

constexpr int64_t tableRows = 20;
constexpr int64_t maxIds = 3;
using Frame = const gradc_abi_frame *;

/// Each use of a row adds (1, 10) to its gradient.
int64_t writeRows(Frame frame, const int64_t *ids) {
  auto *rows = static_cast<int64_t *>(frame->gradient_rows[0]);
  auto *sums = static_cast<float *>(frame->gradients[0]);
  std::fill_n(rows, maxIds, -1);
  std::fill_n(sums, 2 * maxIds, NAN);
  const double scale = frame->settings->loss_scale *
                       (frame->settings->weighted != 0 ? frame->results->loss_weight : 1);
  for (int64_t row = 0; row < tableRows; ++row) {
    if (const auto uses = std::count(ids, ids + frame->dimensions[0], row)) {
      *rows++ = row;
      for (const double factor : {1, 10})
        *sums++ = static_cast<float>(factor * scale * static_cast<double>(uses));
    }
  }
  return 0;
}

int64_t forward(Frame frame) {
  frame->results->loss_weight = static_cast<double>(frame->dimensions[0]);
  std::memcpy(frame->saved, frame->inputs[0], 8 * frame->dimensions[0]);
  return 0;
}
int64_t backward(Frame frame) { return writeRows(frame, static_cast<int64_t *>(frame->saved)); }
int64_t train(Frame frame) { return forward(frame) + backward(frame); }

std::span<const float> sums(Frame frame) {
  return {static_cast<float *>(frame->gradients[0]), static_cast<size_t>(2 * frame->dimensions[1])};
}

int64_t norm(Frame frame) {
  for (const float sum : sums(frame))
    frame->results->gradient_norm = std::hypot(frame->results->gradient_norm, sum);
  return 0;
}

/// Adds the gradient to the table.
int64_t optimize(Frame frame) {
  const auto *rows = static_cast<int64_t *>(frame->gradient_rows[0]);
  for (size_t i = 0; i < sums(frame).size(); ++i)
    static_cast<float *>(frame->parameters[0])[(2 * rows[i / 2]) + (i % 2)] += sums(frame)[i];
  return 0;
}

class RowGradients : public testing::Test {
protected:
  RowGradients() {
    for (const gradc_abi_entry &entry : entries)
      entryTable.push_back(&entry);
    program.dimensions = &dimensionTable;
    program.input_count = program.parameter_count = 1;
    program.inputs = &tensorTable[0];
    program.parameters = &tensorTable[1];
    program.output_count = 0;
    program.entry_count = std::ssize(entryTable);
    program.entries = entryTable.data();
    program.resolve_shapes = [](const int64_t *dimensions, int64_t *extents) {
      extents[0] = dimensions[0];
      return int64_t{0};
    };
  }

  Trainer make(int steps) {
    Trainer trainer(&program, {.threads = 1, .accumulated_steps = steps});
    trainer.setFlat(GRADC_FLAT_ALL, Floats(2 * tableRows));
    return trainer;
  }

  void pass(Trainer &trainer, const std::vector<int64_t> &ids, bool partial = false) {
    const TensorView view(ids, {std::ssize(ids)});
    if (partial) {
      RunState state = trainer.forward({view});
      trainer.backward(state);
    } else {
      EXPECT_EQ(countAllocations([&] { trainer.trainStep({view}); }), 0);
    }
    for (const int64_t id : ids) {
      expected[2 * id] += 1;
      expected[(2 * id) + 1] += 10;
    }
  }

  const std::array<int64_t, 4> numbers{tableRows, 2, 0, maxIds};
  const gradc_abi_dimension dimension{.name = "n", .min = 0, .max = maxIds};
  const gradc_abi_dimension *dimensionTable = &dimension;
  const gradc_abi_tensor ids{.name = "ids",
                             .type_bits = 64,
                             .rank = 1,
                             .max_shape = &numbers[3],
                             .dimensions = &numbers[2]};
  const gradc_abi_tensor table{.name = "table",
                               .type_code = GRADC_ABI_FLOAT,
                               .type_bits = 32,
                               .flags = GRADC_ABI_HAS_GRADIENT | GRADC_ABI_ROW_SPARSE,
                               .rank = 2,
                               .max_shape = numbers.data(),
                               .max_rows = maxIds};
  const std::array<const gradc_abi_tensor *, 2> tensorTable{&ids, &table};
  const std::array<gradc_abi_partition, 5> parts{train, forward, backward, norm, optimize};
  const std::array<gradc_abi_entry, 4> entries{{{0, "train", 24, 0, 1, &parts[0]},
                                                {0, "partial", 24, 0, 2, &parts[1]},
                                                {0, "gradient_norm", 0, 0, 1, &parts[3]},
                                                {0, "optimize", 0, 0, 1, &parts[4]}}};
  std::vector<const gradc_abi_entry *> entryTable;
  gradc_program program = linearProgram(GRADC_ABI_OPTIMIZER_SGD);
  Floats expected = Floats(2 * tableRows);
};

TEST_F(RowGradients, AddUpLikeDenseOnes) {
  std::mt19937 random(1);
  Trainer trainer = make(0);
  for (int round = 0; round < 50; ++round) {
    trainer.zeroGrad();
    trainer.setFlat(GRADC_FLAT_ALL, expected = Floats(2 * tableRows));
    for (int passes = 1 + (round % 12); passes > 0; --passes) {
      std::vector<int64_t> batch(random() % (maxIds + 1));
      std::ranges::generate(batch, [&] { return random() % tableRows; });
      pass(trainer, batch, passes % 3 == 0);
      ASSERT_EQ(trainer.flat(GRADC_FLAT_GRADIENTS), expected);
    }
    EXPECT_TRUE(trainer.optimizerStep().finite);
    ASSERT_EQ(trainer.flat(GRADC_FLAT_ALL), expected);
  }
}

TEST_F(RowGradients, FullStoreRefusesAPassAndKeepsWhatItHas) {
  Trainer trainer = make(2);
  pass(trainer, {1, 2, 3});
  pass(trainer, {4, 5, 6});
  const std::vector<int64_t> batch{7};
  EXPECT_THAT(refusal(GRADC_INVALID_STATE, [&] { trainer.trainStep({{batch, {1}}}); }),
              HasSubstr("accumulated_steps"));
  RunState state = trainer.forward({{batch, {1}}});
  refusal(GRADC_INVALID_STATE, [&] { trainer.backward(state); });
  EXPECT_EQ(trainer.flat(GRADC_FLAT_GRADIENTS), expected);
  trainer.zeroGrad();
  trainer.backward(state);
  EXPECT_NEAR(trainer.optimizerStep().gradient_norm, std::sqrt(101), 1e-6);
}

TEST_F(RowGradients, AnyDenseGradientCanBeSet) {
  Trainer trainer = make(1);
  for (const int rows : {2, 19}) {
    std::fill_n(expected.begin() + 1, (2 * rows) - 1, 0.5F);
    trainer.setGradient("table", {expected, {tableRows, 2}});
    EXPECT_EQ(trainer.flat(GRADC_FLAT_GRADIENTS), expected);
  }
  pass(trainer, {19, 0});
  trainer.optimizerStep();
  EXPECT_EQ(trainer.flat(GRADC_FLAT_ALL), expected);
}

TEST_F(RowGradients, AverageOverBatches) {
  Trainer trainer = make(0);
  gradc_settings settings = trainer.settings();
  settings.average_batches = 1;
  trainer.setSettings(settings);
  pass(trainer, {0});
  pass(trainer, {0, 1, 2});
  EXPECT_EQ(trainer.flat(GRADC_FLAT_GRADIENTS)[0], 1);
  EXPECT_EQ(trainer.flat(GRADC_FLAT_GRADIENTS)[2], 0.75);
}

TEST_F(RowGradients, AGroupAddsUpTheRowsOfAllItsMembers) {
  // More rows than one member has room for, then fewer, with a member that makes no pass.
  const std::vector<std::array<std::vector<int64_t>, 3>> steps{{{{19, 4, 2}, {0, 4, 7}, {9, 9, 3}}},
                                                               {{{}, {5}, {5, 1}}}};
  for (const auto &step : steps)
    for (const int64_t id : step | std::views::join) {
      expected[2 * id] += 1;
      expected[(2 * id) + 1] += 10;
    }
  asGroup(3, [&](gradc_group group) {
    Trainer trainer = make(1);
    group.add_gradients = 1;
    trainer.joinGroup(group);
    for (const auto &step : steps) {
      if (const auto &own = step[group.rank]; !own.empty())
        trainer.trainStep({{own, {std::ssize(own)}}});
      trainer.optimizerStep();
      trainer.zeroGrad();
    }
    EXPECT_EQ(trainer.flat(GRADC_FLAT_ALL), expected);
  });
}

TEST_F(RowGradients, MemoryDoesNotGrowWithTheTable) {
  const std::array<int64_t, 2> shape{10'000'000, 2};
  gradc_abi_tensor large = table;
  large.max_shape = shape.data();
  const gradc_abi_tensor *pointer = &large;
  program.parameters = &pointer;
  EXPECT_LT(memoryNeeded(&program).gradient_bytes, 2000);
}

} // namespace
} // namespace gradc::test
