#include "codegen/cpu/Partition.h"

#include "codegen/Entries.h"

#include <gradc/abi.h>

using namespace mlir;

namespace gradc::codegen::cpu {
namespace {

struct Kernels {
  const KernelFunctions &functions;
  int64_t scratchBytes;
  LLVM::LLVMFuncOp runAlone;
};

class Writer : public PartitionWriter {
public:
  template <typename... Arguments>
  explicit Writer(const Kernels &kernels, Arguments &&...arguments)
      : PartitionWriter(std::forward<Arguments>(arguments)...), kernels(kernels) {}

private:
  /// A closure holds the dimensions and then these words.
  Value closureOf(ArrayRef<Value> contents) {
    Value closure = words(1 + std::ssize(contents));
    code.store(dimensions, closure);
    for (int64_t i = 0; Value word : contents)
      code.store(word, code.word(closure, ++i));
    return closure;
  }

  void launch(ArrayRef<plan::LaunchOp> run) override {
    for (plan::LaunchOp op : run) {
      Values buffers =
          llvm::map_to_vector(op.getBuffers(), [&](Value buffer) { return addresses.of(buffer); });
      code.call(kernels.functions.at(op.getKernelAttr().getAttr()),
                {addresses.frame, closureOf(buffers)});
      finishLaunch(op);
    }
  }

  Value flagAt(Value buffer) override { return code.load(addresses.of(buffer), code.getI1Type()); }

  Value numberAt(Value buffer) override {
    return code.load(addresses.of(buffer), code.getI64Type());
  }

  void check(plan::CheckOp op) override {
    code.failUnless(flagAt(op.getCondition()), interface.statusOf(op.getMessageAttr()), [&] {
      code.store(code.load(addresses.of(op.getWitness()), code.getI64Type()),
                 code.advanceBytes(addresses.field(offsetof(gradc_abi_frame, results)),
                                   offsetof(gradc_abi_results, witness)));
    });
  }

  /// One worker's tiles. Its closure holds the frame, a count of the tiles that are taken, and the
  /// indices of the loops around it.
  void writeTask(plan::TilesOp op, ArrayRef<Value> outerIndices) {
    Value outer = code.argument(0);
    Value scratch = code.argument(3);
    constexpr int64_t fields = sizeof(gradc_abi_frame) / sizeof(void *);
    Value given = code.pointerInWord(outer, 1);
    addresses.frame = code.stackWords(fields);
    for (int64_t i = 0; i < fields; ++i)
      code.store(code.pointerAt(given, i), code.advance(addresses.frame, i, code.pointerType()));
    code.store(code.make<LLVM::AddressOfOp>(kernels.runAlone),
               code.frameField(addresses.frame, offsetof(gradc_abi_frame, parallel)));
    code.store(scratch, code.frameField(addresses.frame, offsetof(gradc_abi_frame, runtime)));
    addresses.workerArena = code.advanceBytes(scratch, kernels.scratchBytes);
    for (int64_t i = 3; Value index : outerIndices)
      addresses.loopIndices[index] =
          code.integer(code.load(code.word(outer, i++), code.getI64Type()));
    int64_t slots = interface.dimensionSlots();
    setDimensions(code.stackWords(slots, code.pointerInWord(outer, 0), slots));

    Int count = code.count(op.getCounts());
    Int worker = code.integer(code.argument(1));
    Int workers = code.integer(code.argument(2));
    if (op.getOps<plan::BindOp>().empty()) {
      runTiles(op, count * worker / workers, count * (worker + 1) / workers);
      return code.finish();
    }
    // Such tiles differ in size, so each goes to whichever worker is free.
    Block *takeNext = code.newBlock();
    code.continueIn(takeNext);
    Int next =
        code.integer(LLVM::AtomicRMWOp::create(code, LLVM::AtomicBinOp::add, code.word(outer, 2),
                                               code(1), LLVM::AtomicOrdering::monotonic));
    runTiles(op, next, min(next + 1, count));
    Block *done = code.newBlock();
    LLVM::CondBrOp::create(code, code.less(next + 1, count), takeNext, done);
    code.setInsertionPointToEnd(done);
    code.finish();
  }

  void tiles(plan::TilesOp op) override {
    if (!interface.launches.contains(op))
      return PartitionWriter::tiles(op);
    Writer task(kernels, module, interface, "tiles." + Twine(interface.launches.lookup(op)), Type(),
                code.taskArguments());
    task.writeTask(op, llvm::to_vector(addresses.loopIndices.keys()));
    Values contents = {addresses.frame, code(0)};
    for (Int index : addresses.loopIndices.values())
      contents.push_back(code(index));
    code.runInParallel(addresses.frame, task.code.function(), closureOf(contents),
                       code.count(op.getCounts()));
    finishLaunch(op);
  }

  const Kernels &kernels;
};

/// Stands in for the frame's `parallel` within a tile, whose frame holds the worker's scratch.
LLVM::LLVMFuncOp writeRunAlone(ModuleOp module, const Interface &interface) {
  Type pointer = LLVM::LLVMPointerType::get(module.getContext());
  Code code(module, interface, "run_alone", {},
            {pointer, pointer, pointer, IntegerType::get(module.getContext(), 64)});
  Value scratch =
      code.load(code.frameField(code.argument(0), offsetof(gradc_abi_frame, runtime)), pointer);
  code.callPointer(code.argument(1), {code.argument(2), code(0), code(1), scratch});
  code.finish();
  return code.function();
}

} // namespace

void writePartitions(ModuleOp module, ModuleOp plan, const Interface &interface,
                     const KernelFunctions &functions, int64_t kernelScratchBytes) {
  Kernels kernels{functions, kernelScratchBytes, writeRunAlone(module, interface)};
  writeEntries(module, plan, interface, [&](const Twine &name) {
    return std::make_unique<Writer>(kernels, module, interface, name);
  });
}

} // namespace gradc::codegen::cpu
