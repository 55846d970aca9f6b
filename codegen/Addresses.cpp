#include "codegen/Addresses.h"

#include "codegen/Descriptor.h"
#include "dialects/graph/Scalars.h"

#include <gradc/abi.h>
#include <llvm/ADT/StringSwitch.h>

using namespace mlir;
using gradc::graph::Slot;

namespace gradc::codegen {
namespace {

int64_t tableOffset(Slot slot) {
  static constexpr int64_t offsets[] = {
      offsetof(gradc_abi_frame, inputs),           offsetof(gradc_abi_frame, outputs),
      offsetof(gradc_abi_frame, parameters),       offsetof(gradc_abi_frame, input_gradients),
      offsetof(gradc_abi_frame, output_gradients), offsetof(gradc_abi_frame, gradients),
      offsetof(gradc_abi_frame, first_moments),    offsetof(gradc_abi_frame, second_moments),
      offsetof(gradc_abi_frame, settings),         offsetof(gradc_abi_frame, results),
      offsetof(gradc_abi_frame, gradient_rows),    offsetof(gradc_abi_frame, features)};
  return offsets[static_cast<size_t>(slot)];
}

int64_t scalarOffset(Slot slot, StringRef name) {
  llvm::StringSwitch<int64_t> fields(name);
#define GRADC_FIELD(type, field) Case(#field, offsetof(gradc_abi_##type, field))
  if (slot == Slot::Result)
    fields.GRADC_FIELD(results, loss)
        .GRADC_FIELD(results, loss_weight)
        .GRADC_FIELD(results, gradient_norm);
  else
    fields.GRADC_FIELD(settings, random_key)
        .GRADC_FIELD(settings, loss_scale)
        .GRADC_FIELD(settings, gradient_scale)
        .GRADC_FIELD(settings, learning_rate)
        .GRADC_FIELD(settings, weight_decay)
        .GRADC_FIELD(settings, beta1)
        .GRADC_FIELD(settings, beta2)
        .GRADC_FIELD(settings, epsilon)
        .GRADC_FIELD(settings, correction1)
        .GRADC_FIELD(settings, correction2)
        .GRADC_FIELD(settings, momentum)
        .GRADC_FIELD(settings, nesterov)
        .GRADC_FIELD(settings, accumulate)
        .GRADC_FIELD(settings, weighted);
#undef GRADC_FIELD
  int64_t offset = fields.Default(-1);
  if (offset < 0)
    throw Error("the ABI has no " + stringifyEnum(slot).str() + " '" + name.str() + "'");
  return offset;
}

/// The offsets of a table in the frame, and of the scalar FIELD/ROW in that table.
std::pair<int64_t, int64_t> placeInRows(const Interface &interface, plan::SlotOp slot) {
  using Part = gradc_abi_loss_part;
  for (auto [prefix, offset] : {std::pair(graph::part::loss, offsetof(Part, loss)),
                                {graph::part::weight, offsetof(Part, weight)},
                                {graph::part::scale, offsetof(Part, scale)}})
    if (StringRef row = slot.getName(); row.consume_front(prefix))
      return {offsetof(gradc_abi_frame, loss_parts),
              (std::stoul(row.str()) * sizeof(Part)) + offset};
  using Rates = gradc_abi_rates;
  for (auto [prefix, offset] : {std::pair("step/", offsetof(Rates, step)),
                                {"kept/", offsetof(Rates, kept)},
                                {"narrow_step/", offsetof(Rates, narrow_step)},
                                {"narrow_kept/", offsetof(Rates, narrow_kept)}})
    if (StringRef row = slot.getName(); row.consume_front(prefix)) {
      int64_t index =
          interface.tensorNumber(Slot::Parameter, StringAttr::get(slot.getContext(), row));
      return {offsetof(gradc_abi_frame, rates), (index * sizeof(Rates)) + offset};
    }
  throw Error("the ABI has no scalar '" + slot.getName().str() + "'");
}

} // namespace

Value Addresses::field(int64_t offset) {
  return code.load(code.frameField(frame, offset), code.pointerType());
}

Value Addresses::of(Value buffer) {
  return TypeSwitch<Operation *, Value>(buffer.getDefiningOp())
      .Case([&](plan::AllocOp alloc) {
        if (alloc.getArena() == plan::Arena::Worker)
          return code.advanceBytes(workerArena, alloc.getOffsetAttr().getInt());
        bool saved = alloc.getArena() == plan::Arena::Saved;
        return code.advanceBytes(
            field(saved ? offsetof(gradc_abi_frame, saved) : offsetof(gradc_abi_frame, scratch)),
            alloc.getOffsetAttr().getInt());
      })
      .Case([&](plan::SlotOp slot) {
        bool isScalar = slot.getSlot() == Slot::Setting || slot.getSlot() == Slot::Result;
        if (isScalar && slot.getName().contains('/')) {
          auto [rows, offset] = placeInRows(interface, slot);
          return code.advanceBytes(field(rows), offset);
        }
        Value table = field(tableOffset(slot.getSlot()));
        if (isScalar)
          return code.advanceBytes(table, scalarOffset(slot.getSlot(), slot.getName()));
        return code.pointerAt(table, interface.tensorNumber(slot.getSlot(), slot.getNameAttr()));
      })
      .Case([&](plan::OffsetOp offset) {
        Int times = offset.getIndex() ? loopIndices.lookup(offset.getIndex()) : 1;
        return code.advanceBytes(of(offset.getBase()), code.dim(offset.getBytes()[0]) * times);
      })
      .Case([&](plan::ConstantOp constant) {
        Value start = constantsInFrame ? field(offsetof(gradc_abi_frame, constants))
                                       : code.make<LLVM::AddressOfOp>(code.pointerType(),
                                                                      StringRef(constantsSymbol));
        return code.advanceBytes(start, interface.constantOffsets.at(constant.getValue()));
      });
}

} // namespace gradc::codegen
