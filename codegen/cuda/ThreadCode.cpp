#include "codegen/cuda/ThreadCode.h"

#include <llvm/IR/Module.h>
#include <mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/GPU/IR/GPUDialect.h>
#include <mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h>
#include <mlir/Transforms/DialectConversion.h>

using namespace mlir;

namespace gradc::codegen::cuda {
namespace {

constexpr unsigned globalAddressSpace = 1, sharedAddressSpace = 3;

SmallVector<Type> parameterTypes(MLIRContext *context, size_t numbers, size_t addresses) {
  SmallVector<Type> types(numbers, IntegerType::get(context, 64));
  types.append(addresses, LLVM::LLVMPointerType::get(context));
  return types;
}

} // namespace

ThreadCode::ThreadCode(ModuleOp module, const Interface &interface, const Twine &name,
                       ArrayRef<graph::DimAtom> symbols, size_t addresses, BlockFacts facts)
    : Code(module, interface, name, {},
           parameterTypes(module.getContext(), symbols.size(), addresses)),
      facts(facts), firstAddress(symbols.size()) {
  for (size_t i = 0; i < addresses; ++i)
    function().setArgAttr(firstAddress + i, "llvm.noalias", getUnitAttr());
  function()->setAttr("nvvm.kernel", getUnitAttr());
  function()->setAttr("nvvm.maxntid", getDenseI32ArrayAttr({static_cast<int32_t>(facts.threads)}));
  // Left to guess, ptxas spills a few registers for one more resident block.
  function()->setAttr("nvvm.minctasm", getI32IntegerAttr(2));
  // LLVM keeps this table in registers.
  Value table = stackWords(interface.dimensionSlots());
  for (auto [i, symbol] : llvm::enumerate(symbols))
    store(argument(i), word(table, interface.dimensionNumber(symbol.name)));
  setDimensions(table);
}

Int ThreadCode::thread() {
  Value index = gpu::ThreadIdOp::create(*this, gpu::Dimension::x, getIndexAttr(facts.threads));
  return integer(make<arith::IndexCastUIOp>(Type(getI64Type()), index));
}

Int ThreadCode::block() {
  return integer(
      make<arith::IndexCastUIOp>(Type(getI64Type()), make<gpu::BlockIdOp>(gpu::Dimension::x)));
}

void ThreadCode::barrier() { gpu::BarrierOp::create(*this); }

Value ThreadCode::sharedVariable(const Twine &name, int64_t bytes, LLVM::Linkage linkage) {
  OpBuilder before(function());
  return make<LLVM::AddressOfOp>(LLVM::GlobalOp::create(
      before, getLoc(), LLVM::LLVMArrayType::get(getI8Type(), bytes), /*isConstant=*/false, linkage,
      (function().getName() + name).str(), Attribute(), /*alignment=*/16, sharedAddressSpace));
}

Value ThreadCode::sharedMemory(int64_t bytes) {
  return make<LLVM::AddrSpaceCastOp>(pointerType(), sharedVariable("_shared" + Twine(sharedCount++),
                                                                   bytes, LLVM::Linkage::Internal));
}

Value ThreadCode::dynamicSharedMemory() {
  return sharedVariable("_dynamic", 0, LLVM::Linkage::External);
}

void ThreadCode::copyToShared(Value to, Value from) {
  if (facts.capability < ampere) {
    Lanes words{.width = 4, .aligned = true};
    return store(load(from, getI32Type(), words), to, words);
  }
  Type global = getType<LLVM::LLVMPointerType>(globalAddressSpace);
  intrinsic("cp.async.cg.shared.global.16", {to, make<LLVM::AddrSpaceCastOp>(global, from)});
}

void ThreadCode::awaitCopies() {
  if (facts.capability >= ampere)
    intrinsic("cp.async.wait.all", {});
}

Values ThreadCode::intrinsic(StringRef name, ValueRange operands, Type result, int64_t count) {
  StringAttr callee = getStringAttr("llvm.nvvm." + name);
  if (!result) {
    LLVM::CallIntrinsicOp::create(*this, callee, operands);
    return {};
  }
  Type all = count == 1
                 ? result
                 : LLVM::LLVMStructType::getLiteral(getContext(), SmallVector<Type>(count, result));
  Value results = LLVM::CallIntrinsicOp::create(*this, all, callee, operands).getResults();
  if (count == 1)
    return {results};
  return llvm::map_to_vector(llvm::seq(count), [&](int64_t i) {
    return make<LLVM::ExtractValueOp>(results, ArrayRef(i));
  });
}

Value ThreadCode::fromLane(Value value, Int lane) {
  if (isa<VectorType>(value.getType()))
    return pack(llvm::map_to_vector(unpack(value), [&](Value one) { return fromLane(one, lane); }));
  auto bits = static_cast<int64_t>(value.getType().getIntOrFloatBitWidth());
  auto resized = [&](Value number, int64_t width) -> Value {
    Type type = getIntegerType(width);
    if (number.getType() == type)
      return number;
    return std::cmp_less(number.getType().getIntOrFloatBitWidth(), width)
               ? make<arith::ExtUIOp>(type, number)
               : make<arith::TruncIOp>(type, number);
  };
  Value whole = resized(createOrFold<arith::BitcastOp>(getIntegerType(bits), value), 64);
  Value result = (*this)(0);
  // A shuffle moves 32 bits.
  for (int64_t first = 0; first < bits; first += 32) {
    Value part = resized(make<arith::ShRUIOp>(whole, (*this)(first)), 32);
    part = gpu::ShuffleOp::create(*this, part, resized((*this)(lane), 32),
                                  resized((*this)(warpThreads), 32), gpu::ShuffleMode::IDX)
               .getShuffleResult();
    result = make<arith::OrIOp>(result, make<arith::ShLIOp>(resized(part, 64), (*this)(first)));
  }
  return createOrFold<arith::BitcastOp>(value.getType(), resized(result, bits));
}

void loadGpuDialects(MLIRContext &context) {
  loadDialects(context);
  context.loadDialect<gpu::GPUDialect>();
  registerNVVMDialectTranslation(context);
  context.getOrLoadDialect("nvvm");
}

std::unique_ptr<llvm::Module> lowerToNvvm(ModuleOp module, llvm::LLVMContext &context) {
  return lowerToLlvm(
      module, context,
      [](LLVMTypeConverter &types, RewritePatternSet &patterns, ConversionTarget &legal) {
        // They rank below LLVM's own patterns, or even a square root would need libdevice.
        populateGpuToNVVMConversionPatterns(types, patterns, /*benefit=*/0);
        legal.addLegalDialect("nvvm");
      });
}

} // namespace gradc::codegen::cuda
