// What only the C API can do with a program for CUDA, on the emulator and against the CPU.
#include "cnn.h"
#include "cnn_on_cuda.h"
#include "test/cuda/emulator/Report.h"
#include "test/runtime/Members.h"

#include <gradc/gradc.hpp>

#include <gmock/gmock.h>

#include <random>
#include <thread>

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

} // namespace
} // namespace gradc
