#include "codegen/cpu/Kernel.h"

using namespace mlir;

namespace gradc::codegen::cpu {
namespace {

/// Less work than this does not repay waking a worker and moving its data to another core.
constexpr double cyclesPerWorker = 12000;

Type pointerIn(ModuleOp module) { return LLVM::LLVMPointerType::get(module.getContext()); }

} // namespace

void Share::forEach(ArrayRef<Int> extents, function_ref<void(ArrayRef<Int>)> body) const {
  Int count = 1;
  for (Int extent : extents)
    count = count * max(extent, 0);
  auto [begin, end] = rangeOf(count);
  forEachPoint(code, extents, begin, end, [&](Int, ArrayRef<Int> indices) { body(indices); });
}

KernelEmitter::KernelEmitter(ModuleOp module, const Interface &interface, plan::KernelOp kernel,
                             const Target &target)
    : kernel(kernel), target(target), passes(passesOf(kernel)), loops(loopsOf(kernel)),
      module(module), interface(interface),
      launcher(module, interface, kernel.getSymName(), {}, {pointerIn(module), pointerIn(module)}) {
  launcher.setDimensions(launcher.pointerInWord(launcher.argument(1), 0));
}

void KernelEmitter::addTask(ShapeRef points, double cycles, int64_t scratchBytes,
                            function_ref<void(Share &)> body) {
  Type pointer = pointerIn(module);
  Type integer = launcher.getI64Type();
  std::string name = (kernel.getSymName() + ".task" + Twine(tasks++)).str();
  auto pointsPerWorker = static_cast<int64_t>(std::ceil(cyclesPerWorker / cycles));
  bool serial = graph::maxElements(points) < 2 * pointsPerWorker;

  // The body is a function of its own, so that its pointers can be declared not to alias.
  ArrayRef<BlockArgument> memrefs = kernel.getRegion().getArguments();
  SmallVector<Type> types = {integer, integer};
  types.append(2 + memrefs.size(), pointer);
  Code inner(module, interface, name + ".body", {}, types);
  inner.function().setAlwaysInline(true);
  for (unsigned i = 2; i < types.size(); ++i)
    inner.function().setArgAttr(i, LLVM::LLVMDialect::getNoAliasAttrName(), inner.getUnitAttr());
  inner.setDimensions(inner.argument(3));
  Share share{inner, Bindings(), serial ? 0 : inner.integer(inner.argument(0)),
              serial ? 1 : inner.integer(inner.argument(1)), inner.argument(2)};
  for (BlockArgument memref : memrefs)
    share.bindings[memref] = inner.argument(4 + memref.getArgNumber());
  body(share);
  inner.finish();

  Code task(module, interface, name, {}, launcher.taskArguments());
  Values arguments = {task.argument(1), task.argument(2), task.argument(3)};
  for (int64_t i = 0; i <= std::ssize(memrefs); ++i)
    arguments.push_back(task.pointerInWord(task.argument(0), i));
  task.call(inner.function(), arguments);
  task.finish();

  Value frame = launcher.argument(0);
  Value closure = launcher.argument(1);
  if (serial && scratchBytes == 0) {
    task.function().setAlwaysInline(true);
    launcher.call(task.function(),
                  {closure, launcher(0), launcher(1), launcher.make<LLVM::ZeroOp>(pointer)});
    return;
  }
  launcher.runInParallel(frame, task.function(), closure, launcher.count(points) / pointsPerWorker);
}

void KernelEmitter::callRoutine(Code &caller, StringRef name, ArrayRef<Value> arguments,
                                function_ref<void(Code &)> writeBody) {
  auto routine = module.lookupSymbol<LLVM::LLVMFuncOp>(name);
  if (!routine) {
    Code code(module, interface, name, {}, llvm::to_vector(ValueRange(arguments).getTypes()));
    writeBody(code);
    code.finish();
    routine = code.function();
    // The lookup goes through the module in order.
    routine->moveBefore(&module.getBody()->front());
  }
  caller.call(routine, arguments);
}

LLVM::LLVMFuncOp KernelEmitter::finish() {
  launcher.finish();
  return launcher.function();
}

} // namespace gradc::codegen::cpu
