#include "codegen/Entries.h"

#include "codegen/Descriptor.h"

#include <gradc/abi.h>

using namespace mlir;

namespace gradc::codegen {
namespace {

constexpr StringLiteral traceSymbol = "trace";
/// LLVM takes quadratic time in the calls that one function makes.
constexpr size_t stepsPerFunction = 200;

SmallVector<Operation *> stepsOf(Region &region) {
  return llvm::filter_to_vector(llvm::make_pointer_range(region.front()),
                                [](Operation *op) { return !isa<plan::OffsetOp>(op); });
}

Type integerIn(ModuleOp module) { return IntegerType::get(module.getContext(), 64); }
Type pointerIn(ModuleOp module) { return LLVM::LLVMPointerType::get(module.getContext()); }

void writeTrace(ModuleOp module, const Interface &interface) {
  Type pointer = pointerIn(module);
  Code code(module, interface, traceSymbol, {}, {pointer, integerIn(module)});
  Value hook =
      code.load(code.frameField(code.argument(0), offsetof(gradc_abi_frame, trace)), pointer);
  code.when(
      code.make<LLVM::ICmpOp>(LLVM::ICmpPredicate::ne, hook, code.make<LLVM::ZeroOp>(pointer)),
      [&] { code.callPointer(hook, {code.argument(0), code.argument(1)}); });
  code.finish();
}

graph::Shape allExtents(const Interface &interface) {
  graph::Shape extents;
  for (graph::DeclareOp tensor : llvm::concat<const graph::DeclareOp>(
           interface.inputs, interface.outputs, interface.features))
    if (tensor)
      extents.append(graph::shapeOf(tensor.getType()));
  return extents;
}

void writeResolveOutputs(ModuleOp module, const Interface &interface) {
  HostCode code(module, interface, resolveOutputsSymbol, {},
                {pointerIn(module), pointerIn(module)});
  code.setDimensions(code.argument(0));
  for (auto [index, extent] : llvm::enumerate(allExtents(interface)))
    if (extent.isComputed())
      code.store(code(code.dim(extent)), code.word(code.argument(1), static_cast<int64_t>(index)));
  code.finish();
}

void writeResolveShapes(ModuleOp module, ModuleOp plan, const Interface &interface) {
  HostCode code(module, interface, resolveShapesSymbol, integerIn(module),
                {pointerIn(module), pointerIn(module)});
  code.setDimensions(code.argument(0));
  int64_t next = 0;
  for (const graph::Dim &extent : allExtents(interface))
    code.store(code(extent.isComputed() ? extent.upper() : code.dim(extent)),
               code.word(code.argument(1), next++));
  for (auto require : plan.getOps<graph::RequireOp>())
    code.failUnless(code.less(-1, code.dim(require.getNonNegative()[0])),
                    interface.statusOf(require.getMessageAttr()));
  code.finish(code(0));
}

} // namespace

HostCode::HostCode(ModuleOp module, const Interface &interface, const Twine &name, Type result,
                   ArrayRef<Type> arguments)
    : Code(module, interface, name, result, arguments) {
  // Next to its kernels it takes no time, and optimising it would take longer than linear time.
  function().setNoInline(true);
  function().setOptimizeNone(true);
}

void HostCode::continueIn(Block *next) {
  LLVM::BrOp::create(*this, next);
  setInsertionPointToEnd(next);
}

void HostCode::failUnless(Value condition, Int status, function_ref<void()> beforeFailing) {
  Block *failed = newBlock();
  Block *next = newBlock();
  LLVM::CondBrOp::create(*this, condition, next, failed);
  setInsertionPointToEnd(failed);
  if (beforeFailing)
    beforeFailing();
  finish((*this)(status));
  setInsertionPointToEnd(next);
}

void HostCode::repeat(Int begin, Int end, function_ref<void(Int)> body) {
  Block *test = newBlock();
  Block *first = newBlock();
  Block *after = newBlock();
  Int index = integer(test->addArgument(getI64Type(), getLoc()));
  LLVM::BrOp::create(*this, (*this)(begin), test);
  setInsertionPointToEnd(test);
  LLVM::CondBrOp::create(*this, less(index, end), first, after);
  setInsertionPointToEnd(first);
  body(index);
  LLVM::BrOp::create(*this, (*this)(index + 1), test);
  setInsertionPointToEnd(after);
}

PartitionWriter::PartitionWriter(ModuleOp module, const Interface &interface, const Twine &name,
                                 Type result, ArrayRef<Type> arguments)
    : module(module), interface(interface), code(module, interface, name, result, arguments),
      addresses(code, interface), spareWords(code.stackWords(0).getDefiningOp<LLVM::AllocaOp>()) {}

PartitionWriter::PartitionWriter(ModuleOp module, const Interface &interface, const Twine &name)
    : PartitionWriter(module, interface, name, integerIn(module), pointerIn(module)) {}

LLVM::LLVMFuncOp PartitionWriter::writeFunction(ArrayRef<Operation *> steps) {
  addresses.frame = code.argument(0);
  Value given = addresses.field(offsetof(gradc_abi_frame, dimensions));
  // Regions keep their own dimensions in the table, so it has to be a copy.
  bool tiled = false;
  for (Operation *step : steps)
    step->walk([&](Operation *op) { tiled |= isa<plan::TilesOp, plan::BindOp>(op); });
  setDimensions(
      tiled ? code.stackWords(interface.dimensionSlots(), given, interface.givenDimensions())
            : given);
  write(steps);
  code.finish(code(0));
  return code.function();
}

Value PartitionWriter::words(int64_t count) {
  if (count > spareCount) {
    OpBuilder::InsertionGuard guard(code);
    code.setInsertionPoint(spareWords);
    spareWords.getArraySizeMutable().assign(code(spareCount = count));
  }
  return spareWords;
}

void PartitionWriter::setDimensions(Value table) {
  dimensions = table;
  code.setDimensions(table, /*constant=*/false);
}

void PartitionWriter::finishLaunch(Operation *op) {
  if (interface.launches.contains(op))
    LLVM::CallOp::create(code, TypeRange(), traceSymbol,
                         ValueRange{addresses.frame, code(interface.launches.lookup(op))});
  // Instruction selection is slow on long blocks.
  code.continueIn(code.newBlock());
}

void PartitionWriter::page(int64_t action, Value start, const graph::Dim &bytes) {
  code.callPointer(addresses.field(offsetof(gradc_abi_frame, page)),
                   {addresses.frame, code(action), addresses.of(start), code(code.dim(bytes))});
}

void PartitionWriter::write(plan::BindOp op) {
  const graph::DimAtom &symbol = op.symbol();
  Value value = code(min(max(code.integer(numberAt(op.getValue())), symbol.lower), symbol.upper));
  code.store(value, code.dimensionAddress(symbol));
  if (isa<plan::PartitionOp>(op->getParentOp()))
    code.store(value, code.word(addresses.field(offsetof(gradc_abi_frame, dimensions)),
                                interface.dimensionNumber(symbol.name)));
}

void PartitionWriter::write(plan::HostOp op) {
  graph::Shape extents;
  for (Type type : op.getTypes().getAsValueRange<TypeAttr>())
    extents.append(graph::shapeOf(type));
  int64_t count = tensorCountOf(op);
  Value data = words(count + std::ssize(extents));
  auto tensorAt = [&](int64_t place) { return code.advance(data, place, code.pointerType()); };
  for (int64_t place = 0; place < count; ++place)
    code.store(code.make<LLVM::ZeroOp>(code.pointerType()), tensorAt(place));
  for (auto [place, buffer] : llvm::zip_equal(op.getPlaces(), op.getBuffers()))
    code.store(addresses.of(buffer), tensorAt(place));
  for (int64_t i = count; Int extent : code.dims(extents))
    code.store(code(extent), code.word(data, i++));
  Value status = code.callPointer(
      addresses.field(offsetof(gradc_abi_frame, host)),
      {addresses.frame, code(interface.hostCalls.lookup(op)), data, code.word(data, count)},
      code.getI64Type());
  code.failUnless(code.equal(code.integer(status), 0), GRADC_ABI_HOST_FAILED);
}

void PartitionWriter::write(plan::IfOp op) {
  std::array arms = {code.newBlock(), code.newBlock()};
  Block *after = code.newBlock();
  LLVM::CondBrOp::create(code, flagAt(op.getCondition()), arms[0], arms[1]);
  for (auto [arm, region] : llvm::zip(arms, op.getRegions())) {
    code.setInsertionPointToEnd(arm);
    write(*region);
    code.continueIn(after);
  }
}

void PartitionWriter::write(plan::LoopOp op) {
  Int count = code.dim(op.getTripCount()[0]);
  code.repeat(0, count, [&](Int done) {
    addresses.loopIndices[op.getRegion().getArgument(0)] =
        op.getReverse() ? count - 1 - done : done;
    write(op.getRegion());
    addresses.loopIndices.pop_back();
  });
}

void PartitionWriter::runTiles(plan::TilesOp op, Int begin, Int end) {
  code.repeat(begin, end, [&](Int position) {
    Ints values = delinearize(position, code.dims(op.getCounts()));
    for (auto [index, value] : llvm::zip(op.getIndices(), values))
      if (const graph::DimAtom *symbol = index.asSymbol())
        code.store(code(value), code.dimensionAddress(*symbol));
    write(op.getRegion());
  });
}

void PartitionWriter::write(Region &region) { write(stepsOf(region)); }

void PartitionWriter::write(ArrayRef<Operation *> steps) {
  SmallVector<plan::LaunchOp> run;
  for (Operation *op : steps) {
    if (auto next = dyn_cast<plan::LaunchOp>(op)) {
      run.push_back(next);
      continue;
    }
    launch(std::exchange(run, {}));
    startStep(op);
    auto paging = [&](int64_t action) {
      return [this, action](auto step) { page(action, step.getStart(), step.getBytes()[0]); };
    };
    TypeSwitch<Operation *>(op)
        .Case<plan::ForeseeOp>(paging(GRADC_ABI_FORESEE))
        .Case<plan::FetchOp>(paging(GRADC_ABI_FETCH))
        .Case<plan::ReleaseOp>(paging(GRADC_ABI_RELEASE))
        .Case([&](plan::CheckOp step) { check(step); })
        .Case([&](plan::TilesOp step) { tiles(step); })
        .Case<plan::BindOp, plan::HostOp, plan::IfOp, plan::LoopOp>(
            [&](auto step) { write(step); });
  }
  launch(run);
}

void writeEntries(ModuleOp module, ModuleOp plan, const Interface &interface,
                  MakeWriter makeWriter) {
  plan.walk([&](plan::PartitionOp partition) {
    std::string symbol = partitionSymbol(partition);
    HostCode code(module, interface, symbol, integerIn(module), pointerIn(module));
    SmallVector<Operation *> steps = stepsOf(partition.getRegion());
    for (size_t first = 0; first < steps.size(); first += stepsPerFunction) {
      LLVM::LLVMFuncOp part =
          makeWriter(symbol + "." + Twine(first))
              ->writeFunction(ArrayRef(steps).drop_front(first).take_front(stepsPerFunction));
      Int status = code.integer(code.call(part, code.argument(0)));
      code.failUnless(code.equal(status, 0), status);
    }
    code.finish(code(0));
  });
}

void writeSupport(ModuleOp module, ModuleOp plan, const Interface &interface) {
  OpBuilder b = OpBuilder::atBlockBegin(module.getBody());
  LLVM::GlobalOp::create(b, module.getLoc(),
                         LLVM::LLVMArrayType::get(b.getI8Type(), interface.constantBytes.size()),
                         /*isConstant=*/true, LLVM::Linkage::Private, constantsSymbol,
                         b.getStringAttr(interface.constantBytes), GRADC_ABI_ALIGNMENT);
  writeTrace(module, interface);
  writeResolveShapes(module, plan, interface);
  writeResolveOutputs(module, interface);
}

} // namespace gradc::codegen
