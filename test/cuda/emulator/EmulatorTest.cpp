// The emulator must run right programs, and refuse each kind of wrong one.
#include "Report.h"

#include <gmock/gmock.h>

#include <cmath>
#include <cublasLt.h>
#include <fstream>
#include <numeric>

namespace gradc::emulator {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::IsNan;

void must(int status) {
  if (status != 0)
    throw std::runtime_error("a call returned " + std::to_string(status));
}

CUdeviceptr addressOf(const void *pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

float *pointerTo(CUdeviceptr address) {
  return reinterpret_cast<float *>(address); // NOLINT(performance-no-int-to-ptr)
}

class Emulator : public testing::TestWithParam<const char *> {
protected:
  static constexpr size_t count = 128;

  Emulator() {
    setenv("GRADC_EMULATOR_KERNELS", TRANSLATED, 1);
    setenv("GRADC_EMULATOR_ORDER", GetParam(), 1);
    setenv("GRADC_EMULATOR_SECTORS", "1", 1);
    report() = {};
    CUcontext context = nullptr;
    must(cuInit(0));
    must(cuDevicePrimaryCtxRetain(&context, 0));
    must(cuCtxPushCurrent(context));
    must(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    std::string text;
    std::getline(std::ifstream(KERNELS), text, '\0');
    must(cuModuleLoadData(&module, text.c_str()));
    must(cublasLtCreate(&blas));
    must(cuMemAlloc(&in, 4 * count));
    must(cuMemAlloc(&out, 4 * count));
    std::vector<float> ramp(count);
    std::iota(ramp.begin(), ramp.end(), 0);
    must(cuMemcpyAsync(in, addressOf(ramp.data()), 4 * count, stream));
  }

  ~Emulator() override {
    cuCtxPopCurrent(nullptr);
    cuDevicePrimaryCtxRelease(0);
  }

  CUresult launch(const char *name, unsigned blocks, unsigned threads, int64_t n) {
    CUfunction function = nullptr;
    must(cuModuleGetFunction(&function, module, name));
    std::array<void *, 3> parameters{&out, &in, &n};
    return cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream, parameters.data(),
                          nullptr);
  }

  /// out = A * B' for the 2 by 3 matrices that start at in[0] and in[6].
  cublasStatus_t multiply(int leadingA, int batches = 1, int64_t strideC = 4) {
    const float one = 1, zero = 0;
    const auto layout = [&](int columns, int leading, int64_t stride) {
      cublasLtMatrixLayout_t made = nullptr;
      must(cublasLtMatrixLayoutCreate(&made, CUDA_R_32F, 2, columns, leading));
      must(cublasLtMatrixLayoutSetAttribute(made, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batches, 4));
      must(cublasLtMatrixLayoutSetAttribute(made, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                            &stride, 8));
      return made;
    };
    cublasLtMatmulDesc_t operation = nullptr;
    const cublasOperation_t transposed = CUBLAS_OP_T;
    must(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    must(cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSB, &transposed, 4));
    cublasLtMatrixLayout_t c = layout(2, 2, strideC);
    return cublasLtMatmul(blas, operation, &one, pointerTo(in), layout(3, leadingA, 6),
                          pointerTo(in) + 6, layout(3, 2, 6), &zero, pointerTo(out), c,
                          pointerTo(out), c, nullptr, nullptr, 0, stream);
  }

  std::vector<float> results(size_t wanted) {
    std::vector<float> values(wanted);
    must(cuMemcpyAsync(addressOf(values.data()), out, 4 * wanted, stream));
    must(cuStreamSynchronize(stream));
    return values;
  }

  /// What the work in the stream did wrong.
  std::string fault() {
    EXPECT_NE(cuStreamSynchronize(stream), CUDA_SUCCESS);
    return report().violations.at(0);
  }

  CUstream stream = nullptr;
  CUmodule module = nullptr;
  cublasLtHandle_t blas = nullptr;
  CUdeviceptr in = 0, out = 0;
};

INSTANTIATE_TEST_SUITE_P(Orders, Emulator, testing::Values("forward", "backward", "shuffled"));

TEST_P(Emulator, RunsBlocksAndCountsSectors) {
  must(launch("strided", 2, 32, 2));
  EXPECT_EQ(results(64)[63], 126);
  const KernelCounts &counts = report().kernels["strided"];
  EXPECT_EQ(counts.threads, 64);
  EXPECT_EQ(counts.sectors, 2 * (8 + 4));
  EXPECT_EQ(counts.usedBytes, 2 * 64 * 4);
}

TEST_P(Emulator, RunsVectorsAndMathematics) {
  must(launch("wide", 1, 1, 4));
  EXPECT_THAT(results(4), ElementsAre(testing::FloatEq(std::exp(4.0F)), 5, 6, 7));
}

TEST_P(Emulator, RunsBarriers) {
  must(launch("reverse", 1, 64, 64));
  const std::vector<float> values = results(64);
  for (int i = 0; i < 64; ++i)
    EXPECT_EQ(values[i], 63 - i);
}

TEST_P(Emulator, RunsShuffles) {
  must(launch("pairs", 1, 64, 5));
  const std::vector<float> values = results(64);
  for (int i = 0; i < 64; ++i)
    EXPECT_EQ(values[i], i < 32 ? 4 + 5 : 36 + 37);
}

TEST_P(Emulator, PoisonsFreshMemory) {
  EXPECT_THAT(results(count), Each(IsNan()));
  must(cuMemsetD8Async(out, 0, 4 * count, stream));
  must(launch("reverse", 1, 32, 32));
  EXPECT_THAT(results(32), Each(IsNan()));
}

TEST_P(Emulator, FindsAMissingBarrier) {
  must(launch("reverse", 1, 64, 0));
  EXPECT_THAT(fault(), HasSubstr("with no barrier between"));
}

TEST_P(Emulator, FindsADivergentBarrier) {
  must(launch("reverse", 1, 32, 16));
  EXPECT_THAT(fault(), HasSubstr("a divergent barrier"));
}

TEST_P(Emulator, FindsAShuffleFromAMissingLane) {
  must(launch("pairs", 1, 16, 20));
  EXPECT_THAT(fault(), HasSubstr("reads lane 20"));
}

TEST_P(Emulator, FindsARaceBetweenBlocks) {
  out = in;
  must(launch("strided", 3, 1, 2));
  EXPECT_THAT(fault(), HasSubstr("another block"));
}

TEST_P(Emulator, FindsAWriteToWhatOtherThreadsRead) {
  out = in;
  must(launch("strided", 1, 32, 0));
  EXPECT_THAT(fault(), HasSubstr("a race"));
}

TEST_P(Emulator, FindsAReadOutOfBoundsAndStaysFailed) {
  must(launch("strided", 1, 65, 2));
  EXPECT_THAT(fault(), HasSubstr("out of bounds: 4 bytes at offset 512 of an allocation of 512"));
  EXPECT_EQ(cuMemAlloc(&in, 4), CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST_P(Emulator, FindsAWriteOutOfSharedMemory) {
  must(launch("reverse", 1, 65, 65));
  EXPECT_THAT(fault(), HasSubstr("at offset 256 of a shared variable of 256"));
}

TEST_P(Emulator, FindsAMisalignedLoad) {
  must(launch("wide", 1, 1, 2));
  EXPECT_THAT(fault(), HasSubstr("misaligned"));
}

TEST_P(Emulator, KeepsHostAndDeviceApart) {
  EXPECT_DEATH(*static_cast<volatile float *>(pointerTo(in)) = 0, "");
  const float onHost = 0;
  in = addressOf(&onHost);
  must(launch("strided", 1, 1, 1));
  EXPECT_THAT(fault(), HasSubstr("not an address on the device"));
}

TEST_P(Emulator, FindsMemoryThatWasFreedTooSoon) {
  must(launch("strided", 1, 1, 1));
  must(cuMemFree(out));
  EXPECT_THAT(fault(), HasSubstr("out of bounds"));
}

TEST_P(Emulator, LimitsLaunches) {
  EXPECT_EQ(launch("strided", 0, 1, 1), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(launch("strided", 1U << 31, 1, 1), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(launch("strided", 1, 257, 1), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(launch("wide", 1, 1025, 1), CUDA_ERROR_INVALID_VALUE);
}

TEST_P(Emulator, NeedsACurrentContext) {
  CUcontext context = nullptr;
  must(cuCtxPopCurrent(&context));
  EXPECT_EQ(cuMemAlloc(&in, 4), CUDA_ERROR_INVALID_CONTEXT);
  must(cuCtxPushCurrent(context));
}

TEST_P(Emulator, DefersWorkUntilItsOwnStreamIsAwaited) {
  float value = -1;
  must(cuMemcpyAsync(addressOf(&value), in + 8, 4, stream));
  must(cuStreamSynchronize(nullptr));
  EXPECT_EQ(value, -1);
  must(cuStreamSynchronize(stream));
  EXPECT_EQ(value, 2);
}

TEST_P(Emulator, RunsOnlyWhatPrecedesAnEventAndReadsPinnedMemoryLate) {
  void *memory = nullptr;
  CUevent event = nullptr;
  must(cuMemAllocHost(&memory, 8));
  must(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  auto *pinned = static_cast<float *>(memory);
  must(cuMemcpyAsync(out, addressOf(pinned), 4, stream));
  must(cuEventRecord(event, stream));
  must(cuMemcpyAsync(out + 4, addressOf(pinned), 4, stream));
  *pinned = 1;
  must(cuEventSynchronize(event));
  *pinned = 2;
  EXPECT_THAT(results(2), ElementsAre(1, 2));
}

TEST_P(Emulator, RunsCapturedWorkOnlyInItsGraph) {
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  must(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  must(launch("strided", 1, 2, 3));
  must(cuStreamEndCapture(stream, &graph));
  must(cuGraphInstantiate(&executable, graph, 0));
  must(cuGraphDestroy(graph));
  EXPECT_THAT(results(2), Each(IsNan()));
  must(cuGraphLaunch(executable, stream));
  EXPECT_THAT(results(2), ElementsAre(0, 3));
  EXPECT_THAT(report().violations, IsEmpty());
}

TEST_P(Emulator, SpoilsACaptureThatWaitsOrAllocates) {
  for (const bool waits : {true, false}) {
    CUgraph graph = nullptr;
    must(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    EXPECT_EQ(waits ? cuStreamSynchronize(stream) : cuMemAlloc(&in, 4),
              CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    EXPECT_EQ(cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  }
}

TEST_P(Emulator, MultipliesByColumns) {
  must(multiply(2));
  // [0 2 4; 1 3 5] * [6 7; 8 9; 10 11]
  EXPECT_THAT(results(4), ElementsAre(56, 80, 62, 89));
}

TEST_P(Emulator, FindsAWrongLeadingDimension) {
  EXPECT_EQ(multiply(1), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_THAT(report().violations, ElementsAre(HasSubstr("the leading dimension of A is 1")));
  report().violations.clear();
  must(multiply(64));
  EXPECT_THAT(fault(), HasSubstr("column 2 of A in batch 0: out of bounds"));
}

TEST_P(Emulator, FindsResultsThatOverlap) {
  must(multiply(2, 2, 3));
  EXPECT_THAT(fault(), HasSubstr("of C in batch 1: a race"));
}

} // namespace
} // namespace gradc::emulator
