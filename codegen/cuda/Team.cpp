#include "codegen/cuda/Team.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace gradc::codegen::cuda {

int64_t powerOfTwoAbove(int64_t value) {
  return static_cast<int64_t>(llvm::PowerOf2Ceil(std::max<int64_t>(value, 1)));
}

Team::Team(ThreadCode &code, TeamShape shape, Int block, const graph::Dim &teams)
    : code(code), size(shape.size), spacing(shape.interleaved ? blockThreads / size : 1),
      thread(code.thread()), member(thread / spacing % size),
      number(block * (blockThreads / size) +
             (shape.interleaved ? thread % spacing : thread / size)),
      active(code.less(number, code.dim(teams))) {}

Value Team::reduce(Value value, Combine combine) {
  for (int64_t distance = std::min(size * spacing, warpThreads) / 2; distance >= spacing;
       distance /= 2)
    value = combine(value, code.fromLane(value, (thread + distance) % warpThreads));
  if (!spansWarps())
    return value;
  auto ofWarp = publish(value);
  return code.changeWhen(code.equal(member, 0), value, [&] {
    Value total = value;
    for (int64_t i = 1; i < size * spacing / std::max(spacing, warpThreads); ++i)
      total = combine(total, ofWarp(i));
    return Values{total};
  })[0];
}

Value Team::broadcast(Value value) {
  if (spansWarps())
    return publish(value)(0);
  return size == 1 ? value : code.fromLane(value, (thread - member) % warpThreads);
}

Value Team::leads() const { return code.make<arith::AndIOp>(active, code.equal(member, 0)); }

std::function<Value(int64_t)> Team::publish(Value value) {
  auto vector = dyn_cast<VectorType>(value.getType());
  Lanes lanes{.width = vector ? vector.getNumElements() : 1, .aligned = true};
  Type element = getElementTypeOrSelf(value);
  // The members within this many threads have been combined already.
  int64_t span = std::max(spacing, warpThreads);
  Value &table = tables[value.getType()];
  if (table && spacing > 1)
    code.barrier();
  else
    table =
        code.sharedMemory(blockThreads / span * spacing * lanes.width * graph::byteWidth(element));
  auto place = [=, this, start = table](Int group) {
    return code.advance(start, (group * spacing + thread % spacing) * lanes.width, element);
  };
  code.when(code.less(thread % span, spacing),
            [&] { code.store(value, place(thread / span), lanes); });
  code.barrier();
  return [=, this](int64_t i) {
    return code.load(place((thread - member * spacing) / span + i), element, lanes);
  };
}

} // namespace gradc::codegen::cuda
