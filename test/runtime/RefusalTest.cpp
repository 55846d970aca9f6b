#include "test/runtime/Support.h"

#include <cmath>

namespace gradc::test {
namespace {

class Refusals : public LinearTest {
protected:
  std::string ofStep(const TensorList &inputs) {
    return refusal(GRADC_INVALID_ARGUMENT, [&] { trainer.step(inputs); });
  }
};

TEST_F(Refusals, ShapesAndTypes) {
  EXPECT_EQ(ofStep({{x, {3, 4}}, batch[1]}), "input 'x' must have shape [batch, 3], not [3, 4]");
  EXPECT_THAT(ofStep({{x, {12}}, batch[1]}), HasSubstr("[batch, 3], not [12]"));
  EXPECT_THAT(ofStep({{Floats(27), {9, 3}}, batch[1]}),
              HasSubstr("'batch' was compiled for 1..8, not 9"));
  EXPECT_THAT(ofStep({batch[0], rows(0, 3)[1]}), HasSubstr("'batch' is 4 in input 'x'"));
  EXPECT_THAT(ofStep({batch[0], {Floats(8), {4, 2}}}), HasSubstr("not one-hot"));
  EXPECT_EQ(ofStep({batch[0], {std::vector<int32_t>(4), {4}}}),
            "input 'labels' must have type int64, not int32");
  EXPECT_EQ(ofStep({batch[0]}), "input 'labels' is missing");
  EXPECT_THAT(ofStep({batch[0], batch[1], batch[1]}), HasSubstr("3 tensors for the 2 inputs"));
}

TEST_F(Refusals, ViewsThatAreNotDenseCpuMemory) {
  std::array<int64_t, 2> columnMajor{1, 4};
  const auto edited = [&](const std::function<void(DLTensor &)> &edit) {
    DLTensor view = batch[0].dlpack();
    edit(view);
    return ofStep({view, batch[1]});
  };
  EXPECT_THAT(edited([&](auto &t) { t.strides = columnMajor.data(); }),
              HasSubstr("strides [1, 4]"));
  EXPECT_THAT(edited([](auto &t) { t.device.device_type = kDLCUDA; }), HasSubstr("CPU memory"));
  EXPECT_THAT(edited([](auto &t) { t.byte_offset = 1; }), HasSubstr("not aligned"));
  EXPECT_THAT(edited([](auto &t) { t.data = nullptr; }), HasSubstr("no data"));
  EXPECT_THAT(edited([](auto &t) { t.shape = nullptr; }), HasSubstr("no valid shape"));
  EXPECT_THAT(refusal(GRADC_INVALID_ARGUMENT,
                      [&] { trainer.infer(batch, {{std::span(x).last(8), {4, 2}}}); }),
              HasSubstr("output 'logits' overlaps input 'x'"));
}

TEST_F(Refusals, LabelOutOfRangeChangesNothing) {
  const auto before = trainer.saveToMemory();
  labels[2] = 2;
  EXPECT_EQ(refusal(GRADC_INVALID_DATA, [&] { trainer.step(batch); }),
            "label 2 is out of range for 2 classes");
  refusal(GRADC_INVALID_DATA, [&] { trainer.trainStep(batch); });
  EXPECT_EQ(trainer.saveToMemory(), before);
  EXPECT_THAT(gradients(), testing::Each(0));
}

TEST_F(Refusals, StepWithoutWeights) {
  Trainer empty(&program);
  empty.setFlat(GRADC_FLAT_TRAINABLE, Floats(8));
  EXPECT_THAT(refusal(GRADC_INVALID_STATE, [&] { empty.step(batch); }),
              HasSubstr("'gain' has no value"));
  refusal(GRADC_INVALID_STATE, [&] { empty.saveToMemory(); });
  empty.load(trainer.saveToMemory());
  EXPECT_EQ(empty.step(batch).loss, trainer.step(batch).loss);
}

TEST_F(Refusals, SettingsAndNames) {
  const auto of = [](const std::function<void()> &call) {
    return refusal(GRADC_INVALID_ARGUMENT, call);
  };
  EXPECT_THAT(of([&] { change([](auto &s) { s.learning_rate = NAN; }); }),
              HasSubstr("learning_rate is nan"));
  EXPECT_THAT(of([&] { change([](auto &s) { s.beta2 = 1; }); }), HasSubstr("less than 1"));
  EXPECT_THAT(of([&] { change([](auto &s) { s.schedule = GRADC_SCHEDULE_LINEAR; }); }),
              HasSubstr("total_steps"));
  EXPECT_THAT(of([&] { trainer.getParameter("w", batch[0]); }), HasSubstr("no parameter 'w'"));
  EXPECT_THAT(of([&] { trainer.getGradient("gain", {Floats(1), {1}}); }), HasSubstr("frozen"));
  EXPECT_THAT(of([&] { trainer.setFlat(GRADC_FLAT_ALL, x); }), HasSubstr("10 values, not 12"));
  EXPECT_THAT(of([&] { trainer.setProperty("name", "\xff"); }), HasSubstr("UTF-8"));
  EXPECT_EQ(trainer.settings().learning_rate, 1e-3);
}

TEST_F(Refusals, NullPointers) {
  gradc_trainer *made = trainer.handle();
  EXPECT_EQ(gradc_trainer_create(nullptr, nullptr, nullptr, &made), GRADC_INVALID_ARGUMENT);
  EXPECT_EQ(made, nullptr);
  EXPECT_EQ(gradc_step(trainer.handle(), nullptr, 2, nullptr), GRADC_INVALID_ARGUMENT);
  EXPECT_EQ(gradc_zero_grad(nullptr), GRADC_INVALID_ARGUMENT);
  EXPECT_THAT(gradc_last_error(), HasSubstr("'trainer'"));
}

TEST_F(Refusals, CallsThatTheProgramLacks) {
  program.entry_count = 1;
  program.optimizer = GRADC_ABI_OPTIMIZER_NONE;
  trainer = make(program);
  EXPECT_THAT(refusal(GRADC_INVALID_STATE, [&] { trainer.step(batch); }), HasSubstr("--loss"));
  EXPECT_THAT(refusal(GRADC_INVALID_STATE, [&] { trainer.forward(batch); }),
              HasSubstr("--forward-only"));
}

TEST_F(Refusals, ObjectsForAnotherRuntimeOrCpu) {
  const auto create = [&] { return refusal(GRADC_INCOMPATIBLE, [&] { make(program); }); };
  program.abi_version = GRADC_ABI_VERSION + 1;
  EXPECT_THAT(create(), testing::ContainsRegex("ABI version 5.*has version 4"));
  program = linearProgram();
  program.cpu_features = "warp-drive";
  EXPECT_THAT(create(), HasSubstr("'warp-drive', which this runtime cannot check"));
#ifdef __x86_64__
  program.cpu_features = "sse2,xop,avx512f"; // No processor has both of the last two.
  EXPECT_THAT(create(), testing::ContainsRegex("needs (xop|avx512f).*this CPU has only sse, sse2"));
#endif
}

} // namespace
} // namespace gradc::test
