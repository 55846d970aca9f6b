// NVIDIA's libraries, loaded at run time. Their declarations are repeated here, so that no toolkit
// is needed to build; test/runtime/CudaHeadersTest.cpp holds them against the real ones.
#pragma once

#include "support/Failure.h"

#include <gradc/abi.h>

#include <array>
#include <cstring>

namespace gradc::rt::cuda {

using Handle = void *;
using Address = unsigned long long;

// Our name, theirs and the value.
#define GRADC_CUDA_CONSTANTS(X)                                                                    \
  X(Success, CUDA_SUCCESS, 0)                                                                      \
  X(OutOfMemory, CUDA_ERROR_OUT_OF_MEMORY, 2)                                                      \
  X(NoDevice, CUDA_ERROR_NO_DEVICE, 100)                                                           \
  X(UnsupportedPtxVersion, CUDA_ERROR_UNSUPPORTED_PTX_VERSION, 222)                                \
  X(NotFound, CUDA_ERROR_NOT_FOUND, 500)                                                           \
  X(CapabilityMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                             \
  X(CapabilityMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                             \
  X(MostDynamicSharedBytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)                    \
  X(NonBlockingStream, CU_STREAM_NON_BLOCKING, 1)                                                  \
  X(UntimedEvent, CU_EVENT_DISABLE_TIMING, 2)                                                      \
  X(ThreadLocalCapture, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, 1)

#define GRADC_BLAS_CONSTANTS(X)                                                                    \
  X(BlasAllocationFailed, CUBLAS_STATUS_ALLOC_FAILED, 3)                                           \
  X(Plain, CUBLAS_OP_N, 0)                                                                         \
  X(Transposed, CUBLAS_OP_T, 1)                                                                    \
  X(Float32, CUDA_R_32F, 0)                                                                        \
  X(Float64, CUDA_R_64F, 1)                                                                        \
  X(Float16, CUDA_R_16F, 2)                                                                        \
  X(Bfloat16, CUDA_R_16BF, 14)                                                                     \
  X(ComputeFloat32, CUBLAS_COMPUTE_32F, 68)                                                        \
  X(ComputeFloat64, CUBLAS_COMPUTE_64F, 70)                                                        \
  X(ComputeTf32, CUBLAS_COMPUTE_32F_FAST_TF32, 77)                                                 \
  X(BatchCount, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 5)                                             \
  X(BatchStride, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 6)                                   \
  X(OperationOnA, CUBLASLT_MATMUL_DESC_TRANSA, 3)                                                  \
  X(OperationOnB, CUBLASLT_MATMUL_DESC_TRANSB, 4)                                                  \
  X(Epilogue, CUBLASLT_MATMUL_DESC_EPILOGUE, 7)                                                    \
  X(BiasPointer, CUBLASLT_MATMUL_DESC_BIAS_POINTER, 8)                                             \
  X(AddBias, CUBLASLT_EPILOGUE_BIAS, 4)                                                            \
  X(MostWorkspaceBytes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 1)                               \
  X(ReductionSchemes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 3)                               \
  X(InComputeType, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, 2)                                      \
  X(AlignmentOfA, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 5)                                   \
  X(AlignmentOfB, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 6)                                   \
  X(AlignmentOfC, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 7)                                   \
  X(AlignmentOfD, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 8)

#define GRADC_ENUMERATOR(ours, theirs, value) ours = (value),
enum : int { GRADC_CUDA_CONSTANTS(GRADC_ENUMERATOR) GRADC_BLAS_CONSTANTS(GRADC_ENUMERATOR) };

/// cublasLtMatmulHeuristicResult_t
struct BlasChoice {
  std::array<uint64_t, 8> algorithm;
  size_t workspaceBytes;
  int status;
  float waves;
  std::array<int, 4> reserved;
};

// Each returns a status.
#define GRADC_DRIVER_CALLS(X)                                                                      \
  X(cuInit, unsigned)                                                                              \
  X(cuDriverGetVersion, int *)                                                                     \
  X(cuGetErrorName, int, const char **)                                                            \
  X(cuDeviceGetCount, int *)                                                                       \
  X(cuDeviceGet, int *, int)                                                                       \
  X(cuDeviceGetName, char *, int, int)                                                             \
  X(cuDeviceGetAttribute, int *, int, int)                                                         \
  X(cuDevicePrimaryCtxRetain, Handle *, int)                                                       \
  X(cuDevicePrimaryCtxRelease_v2, int)                                                             \
  X(cuCtxPushCurrent_v2, Handle)                                                                   \
  X(cuCtxPopCurrent_v2, Handle *)                                                                  \
  X(cuMemGetInfo_v2, size_t *, size_t *)                                                           \
  X(cuMemAlloc_v2, Address *, size_t)                                                              \
  X(cuMemFree_v2, Address)                                                                         \
  X(cuMemAllocHost_v2, void **, size_t)                                                            \
  X(cuMemFreeHost, void *)                                                                         \
  X(cuMemcpyAsync, Address, Address, size_t, Handle)                                               \
  X(cuMemsetD8Async, Address, unsigned char, size_t, Handle)                                       \
  X(cuMemsetD2D8Async, Address, size_t, unsigned char, size_t, size_t, Handle)                     \
  X(cuStreamCreate, Handle *, unsigned)                                                            \
  X(cuStreamDestroy_v2, Handle)                                                                    \
  X(cuStreamSynchronize, Handle)                                                                   \
  X(cuStreamWaitEvent, Handle, Handle, unsigned)                                                   \
  X(cuEventCreate, Handle *, unsigned)                                                             \
  X(cuEventDestroy_v2, Handle)                                                                     \
  X(cuEventRecord, Handle, Handle)                                                                 \
  X(cuEventSynchronize, Handle)                                                                    \
  X(cuModuleLoadData, Handle *, const void *)                                                      \
  X(cuModuleUnload, Handle)                                                                        \
  X(cuModuleGetFunction, Handle *, Handle, const char *)                                           \
  X(cuFuncSetAttribute, Handle, int, int)                                                          \
  X(cuLaunchKernel, Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,  \
    Handle, void **, void **)                                                                      \
  X(cuStreamBeginCapture_v2, Handle, int)                                                          \
  X(cuStreamEndCapture, Handle, Handle *)                                                          \
  X(cuGraphInstantiateWithFlags, Handle *, Handle, unsigned long long)                             \
  X(cuGraphLaunch, Handle, Handle)                                                                 \
  X(cuGraphDestroy, Handle)                                                                        \
  X(cuGraphExecDestroy, Handle)

#define GRADC_BLAS_CALLS(X)                                                                        \
  X(cublasLtCreate, Handle *)                                                                      \
  X(cublasLtDestroy, Handle)                                                                       \
  X(cublasLtMatrixLayoutCreate, Handle *, int, uint64_t, uint64_t, int64_t)                        \
  X(cublasLtMatrixLayoutDestroy, Handle)                                                           \
  X(cublasLtMatrixLayoutSetAttribute, Handle, int, const void *, size_t)                           \
  X(cublasLtMatmulDescCreate, Handle *, int, int)                                                  \
  X(cublasLtMatmulDescDestroy, Handle)                                                             \
  X(cublasLtMatmulDescSetAttribute, Handle, int, const void *, size_t)                             \
  X(cublasLtMatmulPreferenceCreate, Handle *)                                                      \
  X(cublasLtMatmulPreferenceDestroy, Handle)                                                       \
  X(cublasLtMatmulPreferenceSetAttribute, Handle, int, const void *, size_t)                       \
  X(cublasLtMatmulAlgoGetHeuristic, Handle, Handle, Handle, Handle, Handle, Handle, Handle, int,   \
    void *, int *)                                                                                 \
  X(cublasLtMatmul, Handle, Handle, const void *, const void *, Handle, const void *, Handle,      \
    const void *, const void *, Handle, void *, Handle, const void *, void *, size_t, Handle)

#define GRADC_DNN_CALLS(X)                                                                         \
  X(cudnnCreate, Handle *)                                                                         \
  X(cudnnDestroy, Handle)                                                                          \
  X(cudnnSetStream, Handle, Handle)                                                                \
  X(cudnnBackendCreateDescriptor, int, Handle *)                                                   \
  X(cudnnBackendDestroyDescriptor, Handle)                                                         \
  X(cudnnBackendSetAttribute, Handle, int, int, int64_t, const void *)                             \
  X(cudnnBackendGetAttribute, Handle, int, int, int64_t, int64_t *, void *)                        \
  X(cudnnBackendFinalize, Handle)                                                                  \
  X(cudnnBackendExecute, Handle, Handle, Handle)

#define GRADC_FIELD(name, ...)                                                                     \
  int (*name)(__VA_ARGS__) = nullptr; // NOLINT(bugprone-macro-parentheses)
struct Driver {
  GRADC_DRIVER_CALLS(GRADC_FIELD)
};

struct Blas {
  GRADC_BLAS_CALLS(GRADC_FIELD)
  const char *(*cublasLtGetStatusName)(int) = nullptr;
};

struct Dnn {
  GRADC_DNN_CALLS(GRADC_FIELD)
  const char *(*cudnnGetErrorString)(int) = nullptr;
};
#undef GRADC_FIELD

/// Each loads its library on first use, for good, and fails if it is missing or too old.
const Driver &driver();
const Blas &blas();
const Dnn &dnn();

std::string driverErrorName(int status);
void checkDriver(int status, std::string_view call);
void checkBlas(int status, std::string_view call);
void checkDnn(int status, std::string_view call);

#define GRADC_CUDA(name, ...) checkDriver(driver().name(__VA_ARGS__), #name)
#define GRADC_BLAS(name, ...) checkBlas(blas().name(__VA_ARGS__), #name)
#define GRADC_DNN(name, ...) checkDnn(dnn().name(__VA_ARGS__), #name)

inline Address addressOf(const void *pointer) { return reinterpret_cast<uintptr_t>(pointer); }

/// Orders the structures of abi.h, which have no padding, as keys of a map.
struct ByBytes {
  template <typename Key>
  bool operator()(const Key &a, const Key &b) const {
    static_assert(std::has_unique_object_representations_v<Key>);
    return std::memcmp(&a, &b, sizeof(Key)) < 0;
  }
};

} // namespace gradc::rt::cuda
