#include "codegen/PartialResults.h"

using namespace mlir;

namespace gradc::codegen {

Value workspaceOf(plan::KernelOp kernel, const Bindings &bindings) {
  return bindings.at(kernel.getRegion().getArguments().back());
}

Value partialAt(Code &code, const KernelPass &first, const Bindings &bindings, Int rows, Int row,
                Int chunk, size_t accumulator) {
  SmallVector<plan::LocalOp> sums = first.accumulators();
  Int table = chunk * std::ssize(sums) + static_cast<int64_t>(accumulator);
  Value workspace = workspaceOf(first.op->getParentOfType<plan::KernelOp>(), bindings);
  return code.advance(code.advanceBytes(workspace, table * rows * plan::partialResultBytes), row,
                      graph::elementOf(sums[accumulator].getType()));
}

} // namespace gradc::codegen
