// What only the C API can do with a program for CUDA, on the emulator and against the CPU.
#include "cnn.h"
#include "cnn_on_cuda.h"
#include "test/cuda/emulator/Report.h"
#include "test/runtime/Members.h"

#include <gradc/abi.h>
#include <gradc/gradc.hpp>

#include <gmock/gmock.h>

#include <random>
#include <thread>
#include <utility>

namespace gradc {
namespace {

using testing::FloatNear;
using testing::IsEmpty;
using testing::Pointwise;

constexpr int64_t batch = 2;

/// The application's side: its own use of the primary context and the default stream.
class Application {
public:
  Application() {
    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxPushCurrent(context);
  }
  Application(const Application &) = delete;
  Application &operator=(const Application &) = delete;
  ~Application() {
    cuStreamSynchronize(nullptr);
    for (const CUdeviceptr address : allocations)
      cuMemFree(address);
    cuCtxPopCurrent(nullptr);
    cuDevicePrimaryCtxRelease(0);
  }

  /// It does not wait for the copy. The tensor refers to the view's shape.
  DLTensor upload(const TensorView &view) {
    DLTensor tensor = view.dlpack();
    CUdeviceptr &address = allocations.emplace_back();
    cuMemAlloc(&address, bytesOf(tensor));
    cuMemcpyAsync(address, reinterpret_cast<CUdeviceptr>(tensor.data), bytesOf(tensor), nullptr);
    tensor.data = reinterpret_cast<void *>(address); // NOLINT(performance-no-int-to-ptr)
    tensor.device = {kDLCUDA, 0};
    return tensor;
  }

  static std::vector<float> download(const DLTensor &tensor) {
    std::vector<float> values(bytesOf(tensor) / sizeof(float));
    cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(values.data()),
                  reinterpret_cast<CUdeviceptr>(tensor.data), bytesOf(tensor), nullptr);
    cuStreamSynchronize(nullptr);
    return values;
  }

private:
  static size_t bytesOf(const DLTensor &tensor) {
    size_t bytes = tensor.dtype.bits / 8;
    for (const int64_t extent : std::span(tensor.shape, tensor.ndim))
      bytes *= extent;
    return bytes;
  }

  CUcontext context = nullptr;
  std::vector<CUdeviceptr> allocations;
};

class OnCuda : public testing::Test {
protected:
  OnCuda() {
    std::mt19937 random(1);
    std::ranges::generate(pixels, [&] { return static_cast<float>(random() % 256); });
  }
  ~OnCuda() override { EXPECT_THAT(emulator::report().violations, IsEmpty()); }

  std::vector<float> pixels = std::vector<float>(batch * 28 * 28);
  std::vector<int64_t> classes{3, 7};
  TensorView images{pixels, {batch, 1, 28, 28}};
  TensorView labels{classes, {batch}};
  Trainer cpu{cnn_program(), CNN_WEIGHTS, {.threads = 1}};
  Trainer gpu{cnn_on_cuda_program(), CNN_WEIGHTS};
};

TEST_F(OnCuda, TensorsMayBeOnTheDevice) {
  Application application;
  std::vector<float> logits(batch * 10);
  const TensorView output(logits, {batch, 10});
  const DLTensor deviceOutput = application.upload(output);
  const double loss = gpu.evalStep({application.upload(images), labels}, {deviceOutput}).loss;
  EXPECT_NEAR(loss, cpu.evalStep({images, labels}, {output}).loss, 1e-4);
  EXPECT_THAT(Application::download(deviceOutput), Pointwise(FloatNear(1e-4), logits));

  RunState onGpu = gpu.forward({images, application.upload(labels)});
  RunState onCpu = cpu.forward({images, labels});
  gpu.backward(onGpu, {application.upload(output)});
  cpu.backward(onCpu, {output});
  EXPECT_THAT(gpu.flat(GRADC_FLAT_GRADIENTS),
              Pointwise(FloatNear(1e-3), cpu.flat(GRADC_FLAT_GRADIENTS)));
}

TEST_F(OnCuda, AGroupMayHaveMembersOnTheDevice) {
  Trainer idle(cnn_on_cuda_program());
  test::asGroup(2, [&](const gradc_group &group) {
    Trainer &member = group.rank == 0 ? gpu : idle;
    member.joinGroup(group);
    if (group.rank == 0)
      member.trainStep({images, labels});
    member.reduceGradients();
  });
  cpu.trainStep({images, labels});
  EXPECT_EQ(idle.flat(GRADC_FLAT_ALL), cpu.flat(GRADC_FLAT_ALL));
  EXPECT_THAT(idle.flat(GRADC_FLAT_GRADIENTS),
              Pointwise(FloatNear(1e-3), cpu.flat(GRADC_FLAT_GRADIENTS)));
}

TEST_F(OnCuda, AFailedCheckChangesNothingWhetherRunOrReplayed) {
  const int64_t replays = emulator::report().calls["cuGraphLaunch"];
  for (int round = 0; round < 2; ++round) {
    const auto before = gpu.saveToMemory();
    classes[1] = 10;
    EXPECT_THAT([&] { gpu.step({images, labels}); },
                testing::ThrowsMessage<RuntimeError>(testing::HasSubstr("the label 10")));
    EXPECT_TRUE(gpu.saveToMemory() == before);
    classes[1] = 7;
    EXPECT_NEAR(gpu.step({images, labels}).loss, cpu.step({images, labels}).loss, 1e-3);
  }
  EXPECT_GE(emulator::report().calls["cuGraphLaunch"], replays + 2);

  gpu.trainStep({images, labels});
  const auto gradients = gpu.flat(GRADC_FLAT_GRADIENTS);
  classes[0] = -1;
  EXPECT_THROW(gpu.trainStep({images, labels}), RuntimeError);
  EXPECT_TRUE(gpu.flat(GRADC_FLAT_GRADIENTS) == gradients);
}

TEST_F(OnCuda, AStateMayOutliveItsTrainerOnAnotherThread) {
  const int64_t allocations = emulator::report().live["allocation"];
  RunState state = Trainer(cnn_on_cuda_program(), CNN_WEIGHTS).forward({images, labels});
  EXPECT_GT(emulator::report().live["allocation"], allocations);
  std::thread([&] { state = {}; }).join();
  EXPECT_EQ(emulator::report().live["allocation"], allocations);
}

/// y = x * x for a square of two by two, as the first release would have compiled it.
TEST_F(OnCuda, AnObjectOfVersionOneRuns) {
  static constexpr int64_t shape[] = {2, 2}, fixed[] = {GRADC_ABI_AXIS_FIXED, GRADC_ABI_AXIS_FIXED},
                           order[] = {0, 1};
  const gradc_abi_tensor x{
      offsetof(gradc_abi_tensor, lineage), "x", GRADC_ABI_FLOAT, 32, 0, 2, shape, fixed, order};
  const gradc_abi_tensor *tensors = &x;
  const gradc_abi_partition square = [](const gradc_abi_frame *frame) {
    const gradc_abi_product product{
        GRADC_ABI_FLOAT,   32, 0, 0, 2, 2, 2, 1, frame->inputs[0], frame->inputs[0],
        frame->outputs[0], 2,  2, 2, 4, 4, 4};
    frame->device->multiply(frame, &product);
    return int64_t{0};
  };
  const gradc_abi_entry infer{sizeof(infer), "infer", 0, 0, 1, &square};
  const gradc_abi_entry *entries = &infer;
  gradc_abi_device_code code = *cnn_on_cuda_program()->device_code;
  code.size = offsetof(gradc_abi_device_code, shared_bytes);
  code.upgrade_ptx = "what follows the fields that it has";
  const gradc_program program{.size = offsetof(gradc_program, loss_part_count),
                              .abi_version = 1,
                              .name = "square",
                              .cpu_features = "",
                              .input_count = 1,
                              .inputs = &tensors,
                              .output_count = 1,
                              .outputs = &tensors,
                              .entry_count = 1,
                              .entries = &entries,
                              .resolve_shapes =
                                  [](const int64_t *, int64_t *extents) {
                                    std::fill_n(extents, 4, 2);
                                    return int64_t{0};
                                  },
                              .device_code = &code};
  Trainer trainer(&program);
  std::vector<float> values{1, 2, 3, 4}, squares(4);
  for (int round = 0; round < 3; ++round) {
    trainer.infer({TensorView(values, {2, 2})}, {TensorView(squares, {2, 2})});
    EXPECT_THAT(std::exchange(squares, std::vector<float>(4)), testing::ElementsAre(7, 10, 15, 22));
  }
}

} // namespace
} // namespace gradc
