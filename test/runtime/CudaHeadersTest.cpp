// Holds the runtime's own declarations of the driver, cuBLAS and cuDNN against NVIDIA's headers.
#include "runtime/cuda/DnnConstants.h"

#include <gtest/gtest.h>

#if __has_include(<cuda.h>) && __has_include(<cublasLt.h>) && __has_include(<cudnn_graph.h>)
#include <cublasLt.h>
#include <cuda.h>
#include <cudnn_graph.h>

namespace gradc::rt::cuda {
namespace {

/// Their enumerations are our ints, and their handles our untyped pointers.
template <typename T>
struct Plain {
  using Type = std::conditional_t<std::is_enum_v<T>, int, T>;
};
template <typename T>
struct Plain<T *> {
  using Type = std::conditional_t<std::is_class_v<T>,
                                  std::conditional_t<std::is_const_v<T>, const void, void>,
                                  typename Plain<T>::Type> *;
};
template <typename Result, typename... Arguments>
struct Plain<Result(Arguments...)> {
  using Type = typename Plain<Result>::Type(typename Plain<Arguments>::Type...);
};

TEST(CudaHeaders, AgreeWithOurDeclarations) {
#define GRADC_SAME(name, ...)                                                                      \
  testing::StaticAssertTypeEq<Plain<decltype(name)>::Type, int(__VA_ARGS__)>();
#define GRADC_EQUAL(ours, theirs, value) EXPECT_EQ(value, static_cast<int>(::theirs)) << #theirs;
  GRADC_DRIVER_CALLS(GRADC_SAME)
  GRADC_CUDA_CONSTANTS(GRADC_EQUAL)
  GRADC_BLAS_CALLS(GRADC_SAME)
  GRADC_BLAS_CONSTANTS(GRADC_EQUAL)
  GRADC_DNN_CALLS(GRADC_SAME)
  GRADC_DNN_CONSTANTS(GRADC_EQUAL)
  testing::StaticAssertTypeEq<Plain<decltype(cublasLtGetStatusName)>::Type, const char *(int)>();
  testing::StaticAssertTypeEq<Plain<decltype(cudnnGetErrorString)>::Type, const char *(int)>();
  EXPECT_EQ(int{CUBLAS_STATUS_SUCCESS}, Success);
  EXPECT_EQ(int{CUDNN_STATUS_SUCCESS}, Success);
  EXPECT_EQ(sizeof(BlasChoice), sizeof(cublasLtMatmulHeuristicResult_t));
  EXPECT_EQ(offsetof(BlasChoice, workspaceBytes),
            offsetof(cublasLtMatmulHeuristicResult_t, workspaceSize));
}

} // namespace
} // namespace gradc::rt::cuda
#else
TEST(CudaHeaders, AgreeWithOurDeclarations) { GTEST_SKIP() << "CUDA or cuDNN is not installed"; }
#endif
