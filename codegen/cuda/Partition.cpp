#include "codegen/cuda/Partition.h"

#include "codegen/Entries.h"
#include "codegen/cuda/LibraryCalls.h"
#include "codegen/cuda/Pauses.h"
#include "dialects/graph/ComputedExtents.h"

#include <gradc/abi.h>

using namespace mlir;

namespace gradc::codegen::cuda {
namespace {

class Writer : public PartitionWriter {
public:
  Writer(Kernels &kernels, const Pauses &pauses, ModuleOp module, const Interface &interface,
         const Twine &name)
      : PartitionWriter(module, interface, name), kernels(kernels), pauses(pauses) {
    addresses.constantsInFrame = true;
  }

private:
  Value callDevice(int64_t function, Values arguments, Type result = {}) {
    Value device = addresses.field(offsetof(gradc_abi_frame, device));
    arguments.insert(arguments.begin(), addresses.frame);
    return code.callPointer(code.load(code.advanceBytes(device, function), code.pointerType()),
                            arguments, result);
  }

  Value tableOf(ArrayRef<Value> contents) {
    Value table = words(std::ssize(contents));
    for (int64_t i = 0; Value word : contents)
      code.store(word, code.word(table, i++));
    return table;
  }

  Value results() { return addresses.field(offsetof(gradc_abi_frame, results)); }

  void start(int64_t kernel, Int blocks, int64_t threads, ArrayRef<Value> parameters) {
    code.when(code.less(0, blocks), [&] {
      callDevice(offsetof(gradc_abi_device, launch),
                 {code(kernel), code(blocks), code(threads), tableOf(parameters),
                  code(std::ssize(parameters))});
    });
  }

  void start(ArrayRef<plan::LaunchOp> batch) {
    plan::LaunchOp first = batch.front();
    auto addressOf = [&](Value argument) {
      return addresses.of(first.getBuffers()[cast<BlockArgument>(argument).getArgNumber()]);
    };
    if (std::optional<LibraryCall> call = libraryCallOf(code, kernels.opOf(first), addressOf)) {
      callDevice(call->function, {tableOf(call->fields)});
      return;
    }
    for (const Grid &grid : kernels.gridsOf(batch)) {
      Values parameters;
      for (const graph::DimAtom &symbol : grid.symbols)
        parameters.push_back(code.load(code.dimensionAddress(symbol), code.getI64Type()));
      if (grid.guarded)
        parameters.push_back(results());
      for (Value buffer : Kernels::buffersOf(batch))
        parameters.push_back(addresses.of(buffer));
      start(grid.number, code.dim(grid.blocks), grid.threads, parameters);
    }
  }

  void launch(ArrayRef<plan::LaunchOp> run) override {
    while (!run.empty()) {
      const auto *pause =
          llvm::find_if(run.drop_front(), [&](plan::LaunchOp op) { return pauses.precede(op); });
      ArrayRef<plan::LaunchOp> batch = run.take_front(kernels.batchLength({run.begin(), pause}));
      startStep(batch.front());
      start(batch);
      finishLaunch(batch.front());
      run = run.drop_front(batch.size());
    }
  }

  void startStep(Operation *step) override {
    if (pauses.confirms.contains(step))
      callDevice(offsetof(gradc_abi_device, confirm), {});
    if (pauses.reports.contains(step))
      callDevice(offsetof(gradc_abi_device, report), {});
  }

  Value flagAt(Value buffer) override {
    Value byte = callDevice(offsetof(gradc_abi_device, read_byte), {addresses.of(buffer)},
                            code.getI64Type());
    return code.less(0, code.integer(byte));
  }

  Value numberAt(Value buffer) override {
    return callDevice(offsetof(gradc_abi_device, read_word), {addresses.of(buffer)},
                      code.getI64Type());
  }

  void check(plan::CheckOp op) override {
    start(kernels.checkKernel(), 1, 1,
          {results(), addresses.of(op.getCondition()), addresses.of(op.getWitness()),
           code(interface.statusOf(op.getMessageAttr()))});
    if (op->hasAttr(graph::guardMark))
      callDevice(offsetof(gradc_abi_device, confirm), {});
  }

  Kernels &kernels;
  const Pauses &pauses;
};

} // namespace

void writePartitions(ModuleOp module, ModuleOp plan, const Interface &interface, Kernels &kernels) {
  Pauses pauses(plan);
  writeEntries(module, plan, interface, [&](const Twine &name) {
    return std::make_unique<Writer>(kernels, pauses, module, interface, name);
  });
}

} // namespace gradc::codegen::cuda
