// The stand-in cuBLASLt.
#include "Elements.h"

#include <cstring>
#include <cublasLt.h>

using namespace gradc::emulator;

namespace {

struct Layout {
  cudaDataType type;
  int64_t rows, columns, leading;
  int32_t batches = 1;
  int64_t stride = 0;
};

struct Operation {
  cublasComputeType_t compute;
  cudaDataType scaleType;
  int32_t onA = CUBLAS_OP_N, onB = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  uint64_t bias = 0;
};

struct Preference {
  uint64_t workspaceBytes = 0;
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::array<uint32_t, 4> alignments{256, 256, 256, 256};
};

Handles<int> &handles = *new Handles<int>("cuBLAS handle");
Handles<Layout> &layouts = *new Handles<Layout>("matrix layout");
Handles<Operation> &operations = *new Handles<Operation>("matrix operation");
Handles<Preference> &preferences = *new Handles<Preference>("cuBLAS preference");

cublasStatus_t serveBlas(const char *name, const std::function<void()> &body) {
  switch (serve(name, body)) {
  case CUDA_SUCCESS:
    return CUBLAS_STATUS_SUCCESS;
  case CUDA_ERROR_INVALID_VALUE:
    return CUBLAS_STATUS_INVALID_VALUE;
  case CUDA_ERROR_NOT_SUPPORTED:
    return CUBLAS_STATUS_NOT_SUPPORTED;
  case CUDA_ERROR_INVALID_CONTEXT:
  case CUDA_ERROR_INVALID_HANDLE:
    return CUBLAS_STATUS_NOT_INITIALIZED;
  default:
    return CUBLAS_STATUS_EXECUTION_FAILED;
  }
}

template <typename Field>
void assign(Field &field, const void *value, size_t bytes) {
  if (bytes != sizeof(Field))
    violate(CUDA_ERROR_INVALID_VALUE, "an attribute of ", sizeof(Field), " bytes is given ", bytes);
  std::memcpy(&field, value, bytes);
}

Element elementOf(cudaDataType type) {
  static const std::map<cudaDataType, Element> known = {{CUDA_R_16F, Element::Float16},
                                                        {CUDA_R_16BF, Element::Bfloat16},
                                                        {CUDA_R_32F, Element::Float32},
                                                        {CUDA_R_64F, Element::Float64}};
  if (!known.contains(type))
    violate(CUDA_ERROR_NOT_SUPPORTED, "type ", type, " is not emulated");
  return known.at(type);
}

/// A batch of column-major matrices.
struct Matrices : Layout {
  Matrices(const char *name, const Layout &layout, const void *start,
           int32_t operation = CUBLAS_OP_N)
      : Layout(layout), name(name), address(reinterpret_cast<uint64_t>(start)),
        transposed(operation == CUBLAS_OP_T) {
    if (rows < 1 || columns < 1 || (operation != CUBLAS_OP_N && !transposed))
      violate(CUDA_ERROR_INVALID_VALUE, name, " is empty, or has an unknown operation");
    if (leading < rows)
      violate(CUDA_ERROR_INVALID_VALUE, "the leading dimension of ", name, " is ", leading,
              ", and it has ", rows, " rows");
  }

  /// Calls `use` on one column.
  auto withColumn(int64_t batch, int64_t number, const auto &use) const {
    try {
      return use(Run{elementOf(type),
                     address + (batch * stride + number * leading) * bytesOf(elementOf(type)),
                     rows});
    } catch (const Failure &failure) {
      violate(failure.code, "a product, column ", number, " of ", name, " in batch ", batch, ": ",
              failure.violation);
    }
  }

  const char *name;
  uint64_t address;
  bool transposed;
};

struct Product {
  /// All reads count as one block of a kernel, and each result as another. So a result that
  /// overlaps an operand, the workspace or another result is a race.
  template <typename Sum>
  void run() const {
    Clock &clock = Context::primary().memory.clock;
    clock.startLaunch();
    claimWorkspace(workspace, workspaceBytes);
    clock.startBlock();
    std::vector<std::vector<Sum>> results;
    for (int64_t batch = 0; batch < c.batches; ++batch)
      results.push_back(multiply(read<Sum>(a, batch), read<Sum>(b, batch)));
    const std::vector<double> biases =
        bias == 0 ? std::vector<double>(c.rows) : Run{elementOf(c.type), bias, c.rows}.read();
    for (int64_t batch = 0; batch < c.batches; ++batch) {
      clock.startBlock();
      for (int64_t j = 0; j < c.columns; ++j)
        c.withColumn(batch, j, [&](const Run &column) {
          std::vector<double> values = beta == 0 ? std::vector<double>(c.rows) : column.read();
          for (int64_t i = 0; i < c.rows; ++i)
            values[i] = static_cast<Sum>(alpha * results[batch][j * c.rows + i] + beta * values[i] +
                                         biases[i]);
          column.write(values);
        });
    }
  }

  /// Returns the operand dense, column-major and after any transposition.
  template <typename Sum>
  std::vector<Sum> read(const Matrices &matrices, int64_t batch) const {
    std::vector<Sum> dense(matrices.rows * matrices.columns);
    for (int64_t j = 0; j < matrices.columns; ++j) {
      const std::vector<double> values =
          matrices.withColumn(batch, j, [&](const Run &column) { return column.read(tf32); });
      for (int64_t i = 0; i < matrices.rows; ++i)
        dense[matrices.transposed ? i * matrices.columns + j : j * matrices.rows + i] = values[i];
    }
    return dense;
  }

  template <typename Sum>
  std::vector<Sum> multiply(const std::vector<Sum> &left, const std::vector<Sum> &right) const {
    const int64_t m = c.rows, n = c.columns, k = left.size() / m;
    std::vector<Sum> sums(m * n);
    for (int64_t j = 0; j < n; ++j)
      for (int64_t p = 0; p < k; ++p) {
        const Sum factor = right[j * k + p];
        for (int64_t i = 0; i < m; ++i)
          sums[j * m + i] += left[p * m + i] * factor;
      }
    return sums;
  }

  Matrices a, b, c;
  uint64_t bias, workspace, workspaceBytes;
  bool tf32;
  double alpha = 0, beta = 0;
};

/// The rows of the manual's table for cublasLtMatmul.
void checkTypes(const Operation &operation, const Layout &a, const Layout &b, const Layout &c) {
  const bool narrow = a.type == CUDA_R_16F || a.type == CUDA_R_16BF;
  const bool wide = a.type == CUDA_R_64F;
  const bool computes = operation.compute == (wide ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F) ||
                        (a.type == CUDA_R_32F && operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32);
  if (a.type != b.type || (c.type != a.type && !(narrow && c.type == CUDA_R_32F)) || !computes ||
      operation.scaleType != (wide ? CUDA_R_64F : CUDA_R_32F))
    violate(CUDA_ERROR_NOT_SUPPORTED, "the types ", a.type, ", ", b.type, " and ", c.type,
            " with compute type ", operation.compute);
}

void checkShapes(const Product &product) {
  const auto shapeOf = [](const Matrices &x) {
    return x.transposed ? std::pair(x.columns, x.rows) : std::pair(x.rows, x.columns);
  };
  const auto [m, k] = shapeOf(product.a);
  if (shapeOf(product.b) != std::pair(k, product.c.columns) || m != product.c.rows ||
      product.a.batches != product.c.batches || product.b.batches != product.c.batches)
    violate(CUDA_ERROR_INVALID_VALUE, "the shapes of a product do not fit together");
}

} // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle) {
  return serveBlas(__func__, [&] {
    Context::current().requireNoCapture();
    handles.make(lightHandle, {});
  });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) {
  return serveBlas(__func__, [&] {
    Context::current().requireNoCapture();
    handles.destroy(lightHandle);
  });
}

const char *cublasLtGetStatusName(cublasStatus_t status) {
  switch (status) {
  case CUBLAS_STATUS_SUCCESS:
    return "CUBLAS_STATUS_SUCCESS";
  case CUBLAS_STATUS_INVALID_VALUE:
    return "CUBLAS_STATUS_INVALID_VALUE";
  case CUBLAS_STATUS_NOT_SUPPORTED:
    return "CUBLAS_STATUS_NOT_SUPPORTED";
  case CUBLAS_STATUS_NOT_INITIALIZED:
    return "CUBLAS_STATUS_NOT_INITIALIZED";
  default:
    return "CUBLAS_STATUS_EXECUTION_FAILED";
  }
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *matLayout, cudaDataType type,
                                          uint64_t rows, uint64_t cols, int64_t ld) {
  return serveBlas(__func__, [&] {
    layouts.make(matLayout, {type, static_cast<int64_t>(rows), static_cast<int64_t>(cols), ld});
  });
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout) {
  return serveBlas(__func__, [&] { layouts.destroy(matLayout); });
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout,
                                                cublasLtMatrixLayoutAttribute_t attr,
                                                const void *buf, size_t sizeInBytes) {
  return serveBlas(__func__, [&] {
    if (attr == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT)
      assign(layouts.at(matLayout).batches, buf, sizeInBytes);
    else if (attr == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET)
      assign(layouts.at(matLayout).stride, buf, sizeInBytes);
    else
      violate(CUDA_ERROR_NOT_SUPPORTED, "attribute ", attr, " is not emulated");
  });
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *matmulDesc,
                                        cublasComputeType_t computeType, cudaDataType_t scaleType) {
  return serveBlas(__func__, [&] { operations.make(matmulDesc, {computeType, scaleType}); });
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc) {
  return serveBlas(__func__, [&] { operations.destroy(matmulDesc); });
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void *buf,
                                              size_t sizeInBytes) {
  return serveBlas(__func__, [&] {
    Operation &operation = operations.at(matmulDesc);
    if (attr == CUBLASLT_MATMUL_DESC_TRANSA || attr == CUBLASLT_MATMUL_DESC_TRANSB)
      assign(attr == CUBLASLT_MATMUL_DESC_TRANSA ? operation.onA : operation.onB, buf, sizeInBytes);
    else if (attr == CUBLASLT_MATMUL_DESC_EPILOGUE)
      assign(operation.epilogue, buf, sizeInBytes);
    else if (attr == CUBLASLT_MATMUL_DESC_BIAS_POINTER)
      assign(operation.bias, buf, sizeInBytes);
    else
      violate(CUDA_ERROR_NOT_SUPPORTED, "attribute ", attr, " is not emulated");
  });
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *pref) {
  return serveBlas(__func__, [&] { preferences.make(pref, {}); });
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref) {
  return serveBlas(__func__, [&] { preferences.destroy(pref); });
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void *buf, size_t sizeInBytes) {
  return serveBlas(__func__, [&] {
    Preference &preference = preferences.at(pref);
    if (attr == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
      assign(preference.workspaceBytes, buf, sizeInBytes);
    else if (attr == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
      assign(preference.reductions, buf, sizeInBytes);
    else if (attr >= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES &&
             attr <= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES)
      assign(preference.alignments[attr - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES], buf,
             sizeInBytes);
    else
      violate(CUDA_ERROR_NOT_SUPPORTED, "attribute ", attr, " is not emulated");
  });
}

/// The algorithm needs all the alignment and the workspace that it is promised.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc,
    cublasLtMatrixLayout_t aLayout, cublasLtMatrixLayout_t bLayout, cublasLtMatrixLayout_t cLayout,
    cublasLtMatrixLayout_t dLayout, cublasLtMatmulPreference_t preference, int requestedAlgoCount,
    cublasLtMatmulHeuristicResult_t heuristicResultsArray[], int *returnAlgoCount) {
  return serveBlas(__func__, [&] {
    handles.at(lightHandle);
    layouts.at(dLayout);
    checkTypes(operations.at(operationDesc), layouts.at(aLayout), layouts.at(bLayout),
               layouts.at(cLayout));
    if (requestedAlgoCount < 1)
      violate(CUDA_ERROR_INVALID_VALUE, "no algorithm is asked for");
    const Preference &wishes = preferences.at(preference);
    const auto [a, b, c, d] = wishes.alignments;
    heuristicResultsArray[0] = {{{a, b, c, d, wishes.workspaceBytes}}, wishes.workspaceBytes};
    *returnAlgoCount = 1;
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void *alpha, const void *a, cublasLtMatrixLayout_t aLayout,
                              const void *b, cublasLtMatrixLayout_t bLayout, const void *beta,
                              const void *c, cublasLtMatrixLayout_t cLayout, void *d,
                              cublasLtMatrixLayout_t dLayout, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspaceSizeInBytes, cudaStream_t stream) {
  return serveBlas(__func__, [&] {
    Context &context = Context::current();
    handles.at(lightHandle);
    const Operation &operation = operations.at(computeDesc);
    const bool biased = operation.epilogue == CUBLASLT_EPILOGUE_BIAS;
    if (c != d || cLayout != dLayout ||
        (!biased && operation.epilogue != CUBLASLT_EPILOGUE_DEFAULT))
      violate(CUDA_ERROR_NOT_SUPPORTED,
              "only products in place, and with at most a bias, are emulated");
    Product product{{"A", layouts.at(aLayout), a, operation.onA},
                    {"B", layouts.at(bLayout), b, operation.onB},
                    {"C", layouts.at(cLayout), c},
                    biased ? operation.bias : 0,
                    reinterpret_cast<uint64_t>(workspace),
                    workspaceSizeInBytes,
                    operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32 && computeCapability() >= 80};
    checkTypes(operation, product.a, product.b, product.c);
    checkShapes(product);
    if (product.workspace % 256 != 0 ||
        (algo != nullptr &&
         (product.a.address % algo->data[0] != 0 || product.b.address % algo->data[1] != 0 ||
          product.c.address % std::max(algo->data[2], algo->data[3]) != 0 ||
          workspaceSizeInBytes < algo->data[4])))
      violate(CUDA_ERROR_INVALID_VALUE,
              "a product has less alignment or workspace than its algorithm needs");
    const bool wide = operation.scaleType == CUDA_R_64F;
    const auto factor = [&](const void *at) {
      return wide ? *static_cast<const double *>(at) : *static_cast<const float *>(at);
    };
    product.alpha = factor(alpha);
    product.beta = factor(beta);
    report().facts["products in place"] += product.beta != 0 ? 1 : 0;
    context.enqueue(stream,
                    [product, wide] { wide ? product.run<double>() : product.run<float>(); });
  });
}
