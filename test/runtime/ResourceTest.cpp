#include "runtime/trainer/Memory.h"
#include "test/runtime/Support.h"

#include <cfenv>
#include <cstring>
#include <fstream>
#include <set>
#include <thread>

namespace gradc::test {
namespace {

using Resources = LinearTest;

size_t statusField(std::string_view name) {
  std::ifstream status("/proc/self/status");
  size_t kibibytes = 0;
  for (std::string word; status >> word;)
    if (word == name)
      status >> kibibytes;
  return kibibytes * 1024;
}

/// The linear program with a trainable table that no entry reads.
struct WithTable {
  explicit WithTable(int64_t optimizer) : program(linearProgram(optimizer)) {
    parameters.assign(program.parameters, program.parameters + program.parameter_count);
    table = *parameters.front();
    table.name = "~table";
    table.max_shape = shape.data();
    parameters.push_back(&table);
    program.parameters = parameters.data();
    ++program.parameter_count;
  }

  static constexpr size_t bytes = size_t{4099} * 2051 * 4;
  std::array<int64_t, 2> shape{4099, 2051};
  gradc_abi_tensor table{};
  std::vector<const gradc_abi_tensor *> parameters;
  gradc_program program;
};

TEST_F(Resources, StepsAllocateNothing) {
  ASSERT_GT(countAllocations([&] { weights(); }), 0);
  for (const int threads : {1, 3}) {
    trainer = make(program, {.threads = threads});
    const auto small = rows(0, 2);
    Floats logits(8);
    const auto loop = [&] {
      trainer.step(batch);
      trainer.trainStep(small);
      trainer.optimizerStep();
      trainer.zeroGrad();
      trainer.evalStep(small);
      trainer.infer(batch, {{logits, {4, 2}}});
    };
    EXPECT_EQ(countAllocations(loop), 0);
    change([](auto &s) { s.average_batches = s.skip_non_finite = 1; });
    EXPECT_EQ(countAllocations(loop), 0);
  }
}

TEST_F(Resources, AnyThreadsGiveTheSameBits) {
  const auto backwards = [](void *, int64_t count, gradc_job job, void *context) {
    std::vector<std::jthread> threads;
    while (count-- > 0)
      threads.emplace_back(job, context, count);
  };
  const auto train = [&](const gradc_options &options) {
    Trainer own = make(program, options);
    for (int i = 0; i < 40; ++i)
      own.step(rows(0, 1 + (i % 4)));
    return own.saveToMemory();
  };
  const auto expected = train({.threads = 1});
  EXPECT_EQ(train({.threads = 2}), expected);
  EXPECT_EQ(train({.threads = 5}), expected);
  EXPECT_EQ(train({.threads = 3, .parallel_for = backwards}), expected);

  std::array<std::vector<std::byte>, 3> results;
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (auto &result : results)
      threads.emplace_back([&] { result = train({.threads = 2}); });
  }
  EXPECT_THAT(results, testing::Each(expected));
}

TEST_F(Resources, KernelsFlushDenormalsAndTheCallerKeepsItsMode) {
  trainer = make(program, {.threads = 2});
  trainer.setParameter("bias", {Floats(2), {2}});
  std::ranges::fill(x, 1e-39F);
  Floats logits(8, 1);
  std::fesetround(FE_UPWARD);
  trainer.infer(batch, {{logits, {4, 2}}});
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
  EXPECT_THAT(logits, testing::Each(0));
  const volatile float tiny = x[0];
  EXPECT_GT(tiny * 2, 0);
}

TEST_F(Resources, AllocatorGetsOneRequestOfTheStatedSizeAndMayReturnAnyBytes) {
  std::vector<size_t> live;
  const gradc_options options{
      .threads = 1,
      .allocate =
          [](void *sizes, size_t bytes, size_t alignment) {
            static_cast<decltype(live) *>(sizes)->push_back(bytes);
            return std::memset(operator new(bytes, std::align_val_t(alignment)), 0xff, bytes);
          },
      .deallocate =
          [](void *sizes, void *memory, size_t bytes) {
            std::erase(*static_cast<decltype(live) *>(sizes), bytes);
            operator delete(memory, std::align_val_t(GRADC_ABI_ALIGNMENT));
          },
      .context = &live};
  {
    Trainer own = make(program, options);
    EXPECT_THAT(live, ElementsAre(memoryNeeded(&program, options).total_bytes));
    for (Trainer *each : {&trainer, &own}) {
      RunState state = each->forward(batch);
      each->backward(state);
      each->optimizerStep();
    }
    EXPECT_EQ(own.saveToMemory(), trainer.saveToMemory());
  }
  EXPECT_THAT(live, testing::IsEmpty());

  gradc_options failing = options;
  failing.allocate = [](void *, size_t, size_t) -> void * { return nullptr; };
  refusal(GRADC_OUT_OF_MEMORY, [&] { make(program, failing); });
}

TEST_F(Resources, UnusedBuffersAreNotResidentAndWeightsAreResidentOnce) {
  const WithTable large(GRADC_ABI_OPTIMIZER_SGD);
  const std::string path = testing::TempDir() + "gradc-large-" + std::to_string(getpid());
  Floats values(FlatLayout(&large.program, GRADC_FLAT_ALL).count);
  for (size_t i = 10; i < values.size(); ++i)
    values[i] = static_cast<float>(i);
  {
    Trainer writer(&large.program);
    writer.setFlat(GRADC_FLAT_ALL, values);
    writer.save(path);
  }

  std::ofstream("/proc/self/clear_refs") << "5"; // Resets the peak.
  const size_t before = statusField("VmHWM:");
  Trainer own(&large.program, path, {.threads = 1});
  std::remove(path.c_str());
  own.step(batch);
  EXPECT_LT(statusField("VmHWM:") - before, WithTable::bytes * 3 / 2);
  EXPECT_GT(memoryNeeded(&large.program).total_bytes, WithTable::bytes * 3);
  EXPECT_TRUE(std::equal(values.begin() + 10, values.end(), own.flat(GRADC_FLAT_ALL).begin() + 10));
}

TEST_F(Resources, BuffersOfAParameterStartAtDifferentPlacesInTheirPages) {
  const WithTable large(GRADC_ABI_OPTIMIZER_ADAMW);
  const rt::MemoryPlan plan(rt::Program(&large.program), {});
  std::set<size_t> places;
  for (const auto &table : {plan.parameters, plan.gradients, plan.moments[0], plan.moments[1]}) {
    EXPECT_EQ(table.back().value_or(1) % GRADC_ABI_ALIGNMENT, 0);
    places.insert(table.back().value_or(0) % 4096);
  }
  EXPECT_EQ(places.size(), 4);
}

TEST_F(Resources, MemoryStaysFlatOverManyTrainers) {
  const auto cycle = [&](int times) {
    for (int i = 0; i < times; ++i) {
      Trainer own(&program, trainer.saveToMemory(), {.threads = 1});
      own.step(batch);
      own.forward(batch);
    }
    return statusField("VmSize:");
  };
  const size_t settled = cycle(10);
  EXPECT_LE(cycle(500), settled);
}

} // namespace
} // namespace gradc::test
