// The part of Code that deals with vectors and memory.
#include "codegen/Code.h"

#include <gradc/abi.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace gradc::codegen {
namespace {

/// 16-bit floats move as integers, since LLVM would call a library to move them as floats.
Type memoryType(Type element) {
  if (element.isInteger(1) || element.isF16() || element.isBF16())
    return IntegerType::get(element.getContext(), 8 * graph::byteWidth(element));
  return element;
}

unsigned alignmentOf(Type element, const Lanes &lanes = {}) {
  if (!element.isIntOrFloat())
    return 0; // That of the target's pointers.
  int64_t bytes = graph::byteWidth(element);
  return lanes.aligned ? std::min<int64_t>(bytes * lanes.width, GRADC_ABI_DEVICE_ALIGNMENT) : bytes;
}

} // namespace

Type withElement(Type like, Type element) {
  auto vector = dyn_cast<VectorType>(like);
  return vector ? Type(vector.clone(element)) : element;
}

Value Code::advance(Value pointer, Int count, Type element) {
  if (count.is(0))
    return pointer;
  return LLVM::GEPOp::create(*this, pointer.getType(), memoryType(element), pointer,
                             (*this)(count));
}

Value Code::stackWords(int64_t capacity, Value source, int64_t count) {
  Value room = LLVM::AllocaOp::create(*this, pointerType(), getI64Type(), (*this)(capacity));
  for (int64_t i = 0; i < count; ++i)
    store(load(word(source, i), getI64Type()), word(room, i));
  return room;
}

Value Code::pointerAt(Value table, Int i) {
  return load(advance(table, i, pointerType()), pointerType());
}

Value Code::spread(Value value, int64_t width) {
  if (width == 1 || isa<VectorType>(value.getType()))
    return value;
  return make<vector::BroadcastOp>(VectorType::get(width, value.getType()), value);
}

Value Code::pack(ValueRange scalars) {
  Value vector = spread(scalars.front(), std::ssize(scalars));
  for (int64_t lane = 1; lane < std::ssize(scalars); ++lane)
    vector = make<LLVM::InsertElementOp>(vector, scalars[lane], (*this)(lane));
  return vector;
}

Values Code::unpack(Value vector) {
  auto type = dyn_cast<VectorType>(vector.getType());
  if (!type)
    return {vector};
  return llvm::map_to_vector(llvm::seq(type.getNumElements()), [&](int64_t lane) {
    return make<LLVM::ExtractElementOp>(vector, (*this)(lane));
  });
}

Value Code::laneNumbers(int64_t width, Type element) {
  auto numbers = llvm::map_to_vector(
      llvm::seq(width), [&](int64_t i) -> Attribute { return getIntegerAttr(element, i); });
  return make<arith::ConstantOp>(
      TypedAttr(DenseElementsAttr::get(VectorType::get(width, element), numbers)));
}

Lanes Code::firstLanes(int64_t width, Int count) {
  Value limit = make<arith::TruncIOp>(Type(getI32Type()), (*this)(min(count, width)));
  return {width, make<arith::CmpIOp>(arith::CmpIPredicate::slt, laneNumbers(width, getI32Type()),
                                     spread(limit, width))};
}

Value Code::toMemory(Value value, int64_t width) {
  Type element = getElementTypeOrSelf(value);
  Type type = withElement(value.getType(), memoryType(element));
  if (element.isInteger(1))
    value = make<arith::ExtUIOp>(type, value);
  else if (type != value.getType())
    value = make<arith::BitcastOp>(type, value);
  return spread(value, width);
}

Value Code::fromMemory(Value value, Type element) {
  if (memoryType(element) == element)
    return value;
  if (!element.isInteger(1))
    return make<arith::BitcastOp>(withElement(value.getType(), element), value);
  return make<arith::CmpIOp>(arith::CmpIPredicate::ne, value,
                             make<arith::ConstantOp>(getZeroAttr(value.getType())));
}

Value Code::load(Value pointer, Type element, const Lanes &lanes, Int stride) {
  Type type = memoryType(element);
  if (lanes.width > 1 && !stride.is(0)) {
    if (!stride.is(1))
      return gather(pointer,
                    make<arith::MulIOp>(laneNumbers(lanes.width, getI64Type()),
                                        spread((*this)(stride), lanes.width)),
                    element, lanes);
    type = VectorType::get(lanes.width, type);
    if (lanes.mask)
      return fromMemory(LLVM::MaskedLoadOp::create(*this, type, pointer, lanes.mask,
                                                   make<arith::ConstantOp>(getZeroAttr(type)),
                                                   alignmentOf(element)),
                        element);
  }
  unsigned alignment = alignmentOf(element, isa<VectorType>(type) ? lanes : Lanes());
  return fromMemory(LLVM::LoadOp::create(*this, type, pointer, alignment), element);
}

void Code::store(Value value, Value pointer, const Lanes &lanes, Int stride) {
  if (lanes.width > 1 && !stride.is(1))
    return scatter(value, pointer,
                   make<arith::MulIOp>(laneNumbers(lanes.width, getI64Type()),
                                       spread((*this)(stride), lanes.width)),
                   lanes);
  unsigned alignment = alignmentOf(getElementTypeOrSelf(value), lanes);
  if (lanes.mask)
    LLVM::MaskedStoreOp::create(*this, toMemory(value, lanes.width), pointer, lanes.mask,
                                alignment);
  else
    LLVM::StoreOp::create(*this, toMemory(value, lanes.width), pointer, alignment);
}

void Code::stream(Value value, Value pointer, int64_t width) {
  auto alignment = static_cast<unsigned>(width * alignmentOf(getElementTypeOrSelf(value)));
  LLVM::StoreOp::create(*this, toMemory(value, width), pointer, alignment, /*isVolatile=*/false,
                        /*isNonTemporal=*/true);
}

void Code::fence() { LLVM::FenceOp::create(*this, LLVM::AtomicOrdering::seq_cst); }

Value Code::gather(Value pointer, Value offsets, Type element, const Lanes &lanes) {
  auto type = VectorType::get(lanes.width, memoryType(element));
  Value pointers = LLVM::GEPOp::create(*this, VectorType::get(lanes.width, pointerType()),
                                       memoryType(element), pointer, offsets);
  Value mask = lanes.mask ? lanes.mask : firstLanes(lanes.width, lanes.width).mask;
  return fromMemory(LLVM::masked_gather::create(*this, type, pointers, mask,
                                                make<arith::ConstantOp>(getZeroAttr(type)),
                                                alignmentOf(element)),
                    element);
}

void Code::scatter(Value value, Value pointer, Value offsets, const Lanes &lanes) {
  Type element = getElementTypeOrSelf(value);
  Value pointers = LLVM::GEPOp::create(*this, VectorType::get(lanes.width, pointerType()),
                                       memoryType(element), pointer, offsets);
  Value mask = lanes.mask ? lanes.mask : firstLanes(lanes.width, lanes.width).mask;
  LLVM::masked_scatter::create(*this, toMemory(value, lanes.width), pointers, mask,
                               alignmentOf(element));
}

void Code::prefetch(Value pointer) {
  LLVM::Prefetch::create(*this, pointer, /*rw=*/0, /*hint=*/3, /*cache=*/1);
}

} // namespace gradc::codegen
