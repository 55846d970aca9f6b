#include "runtime/cuda/Products.h"

#include <bit>
#include <climits>

namespace gradc::rt::cuda {
namespace {

int typeOf(const gradc_abi_product &product, int64_t bits) {
  if (bits == 16)
    return product.type_code == GRADC_ABI_BFLOAT ? Bfloat16 : Float16;
  return bits == 64 ? Float64 : Float32;
}

/// No algorithm needs more than a vector's. So the choice, and with it the bits of a result, does
/// not depend on where the driver has put an allocation.
uint32_t alignmentOf(const void *pointer) {
  return 1U << std::countr_zero(addressOf(pointer) | GRADC_ABI_DEVICE_ALIGNMENT);
}

template <typename... Arguments>
std::shared_ptr<void> create(int (*make)(Handle *, Arguments...), int (*destroy)(Handle),
                             std::type_identity_t<Arguments>... arguments) {
  Handle made = nullptr;
  checkBlas(make(&made, arguments...), "making a descriptor for cuBLASLt");
  return {made, destroy};
}

void set(int (*setter)(Handle, int, const void *, size_t), const std::shared_ptr<void> &descriptor,
         int attribute, const auto &value) {
  checkBlas(setter(descriptor.get(), attribute, static_cast<const void *>(&value), sizeof(value)),
            "setting an attribute for cuBLASLt");
}

} // namespace

Products::Products(Context &context, Handle stream, std::span<std::byte> workspace, bool allowTf32)
    : stream(stream), workspace(workspace), allowTf32(allowTf32) {
  Handle made = nullptr;
  GRADC_BLAS(cublasLtCreate, &made);
  handle = context.own(made, blas().cublasLtDestroy);
}

Products::Plan Products::choosePlan(const gradc_abi_fused_product &fused) const {
  const gradc_abi_product &product = fused.product;
  const Blas &lt = blas();
  for (const int64_t size : {product.m, product.n, product.k, product.batches})
    if (size > INT_MAX)
      fail(GRADC_INVALID_ARGUMENT, "a matrix product has a size of ", size,
           ", which cuBLAS cannot take: compile with smaller dimensions");
  const auto layout = [&](int64_t bits, bool transposed, int64_t rows, int64_t columns,
                          int64_t leading, int64_t stride) {
    auto made =
        create(lt.cublasLtMatrixLayoutCreate, lt.cublasLtMatrixLayoutDestroy, typeOf(product, bits),
               transposed ? columns : rows, transposed ? rows : columns, leading);
    if (product.batches > 1) {
      set(lt.cublasLtMatrixLayoutSetAttribute, made, BatchCount,
          static_cast<int32_t>(product.batches));
      set(lt.cublasLtMatrixLayoutSetAttribute, made, BatchStride, stride);
    }
    return made;
  };
  const bool wide = product.type_bits == 64;
  const int narrowCompute = product.type_bits == 32 && allowTf32 ? ComputeTf32 : ComputeFloat32;
  Plan plan{
      create(lt.cublasLtMatmulDescCreate, lt.cublasLtMatmulDescDestroy,
             wide ? ComputeFloat64 : narrowCompute, wide ? Float64 : Float32),
      layout(product.type_bits, product.transpose_a != 0, product.m, product.k, product.leading_a,
             product.stride_a),
      layout(product.type_bits, product.transpose_b != 0, product.k, product.n, product.leading_b,
             product.stride_b),
      layout(fused.result_bits, false, product.m, product.n, product.leading_c, product.stride_c)};
  set(lt.cublasLtMatmulDescSetAttribute, plan.operation, OperationOnA,
      product.transpose_a != 0 ? Transposed : Plain);
  set(lt.cublasLtMatmulDescSetAttribute, plan.operation, OperationOnB,
      product.transpose_b != 0 ? Transposed : Plain);
  if (fused.bias != nullptr) {
    set(lt.cublasLtMatmulDescSetAttribute, plan.operation, Epilogue, AddBias);
    set(lt.cublasLtMatmulDescSetAttribute, plan.operation, BiasPointer, fused.bias);
  }

  const auto wishes = create(lt.cublasLtMatmulPreferenceCreate, lt.cublasLtMatmulPreferenceDestroy);
  const auto wish = [&](int attribute, auto value) {
    set(lt.cublasLtMatmulPreferenceSetAttribute, wishes, attribute, value);
  };
  wish(MostWorkspaceBytes, uint64_t{workspace.size()});
  // The other schemes keep partial sums in the result's type.
  if (fused.result_bits == 16)
    wish(ReductionSchemes, InComputeType);
  wish(AlignmentOfA, alignmentOf(product.a));
  wish(AlignmentOfB, alignmentOf(product.b));
  wish(AlignmentOfC, alignmentOf(product.c));
  wish(AlignmentOfD, alignmentOf(product.c));
  int found = 0;
  GRADC_BLAS(cublasLtMatmulAlgoGetHeuristic, handle.get(), plan.operation.get(), plan.a.get(),
             plan.b.get(), plan.c.get(), plan.c.get(), wishes.get(), 1, &plan.choice, &found);
  if (found == 0)
    fail(GRADC_INCOMPATIBLE, "cuBLAS has no algorithm for a product of ", product.n, " by ",
         product.k, " by ", product.m, " floats of ", product.type_bits,
         " bits on this device: update it, or use another type");
  return plan;
}

void Products::multiply(const gradc_abi_fused_product &fused) {
  const gradc_abi_product &product = fused.product;
  const bool adds = fused.combination != GRADC_ABI_REPLACES;
  if (product.m == 0 || product.n == 0 || product.batches == 0 || (product.k == 0 && adds))
    return;
  if (product.k == 0) {
    zero(fused);
    return;
  }

  gradc_abi_fused_product key = fused;
  const auto forget = [](auto &pointer) {
    if (pointer != nullptr)
      pointer = std::bit_cast<void *>(uintptr_t{alignmentOf(pointer)});
  };
  forget(key.product.a);
  forget(key.product.b);
  forget(key.product.c);
  forget(key.bias);
  key.combination = GRADC_ABI_REPLACES;
  auto known = plans.find(key);
  if (known == plans.end()) {
    // Samples of many lengths make many shapes, and a plan is soon chosen again.
    constexpr size_t mostPlans = 1 << 14;
    if (plans.size() == mostPlans)
      plans.clear();
    known = plans.emplace(key, choosePlan(fused)).first;
  }
  const Plan &plan = known->second;
  if (fused.bias != nullptr)
    set(blas().cublasLtMatmulDescSetAttribute, plan.operation, BiasPointer, fused.bias);
  // The factors have the type that is computed in.
  static constexpr double doubles[] = {0, 1};
  static constexpr float floats[] = {0, 1};
  const auto factor = [&](bool one) {
    return product.type_bits == 64 ? static_cast<const void *>(&doubles[one ? 1 : 0])
                                   : &floats[one ? 1 : 0];
  };
  GRADC_BLAS(cublasLtMatmul, handle.get(), plan.operation.get(), factor(true), product.a,
             plan.a.get(), product.b, plan.b.get(), factor(adds), product.c, plan.c.get(),
             product.c, plan.c.get(), &plan.choice.algorithm, workspace.data(), workspace.size(),
             stream);
}

/// A sum of no terms, for which the operands' leading dimensions may be ones that cuBLAS refuses.
void Products::zero(const gradc_abi_fused_product &fused) const {
  const gradc_abi_product &product = fused.product;
  const int64_t width = fused.result_bits / 8;
  for (int64_t batch = 0; batch < product.batches; ++batch)
    GRADC_CUDA(cuMemsetD2D8Async, addressOf(product.c) + (batch * product.stride_c * width),
               product.leading_c * width, 0, product.m * width, product.n, stream);
}

} // namespace gradc::rt::cuda
