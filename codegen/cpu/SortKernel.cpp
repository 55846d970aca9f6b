// Sorts the indices of each row: by radix for many integers, and otherwise in place by a heap.
#include "codegen/SortOrder.h"
#include "codegen/cpu/Kernel.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace gradc::codegen::cpu {
namespace {

constexpr int64_t digitBits = 8;
constexpr int64_t digits = 1 << digitBits;

/// Sorts by one digit after another, of just the bits in which the keys differ. The scratch memory
/// holds a count for each digit, and a second list of indices.
class RadixSorter {
public:
  RadixSorter(Share &share, plan::SortOp sort, ArrayRef<Int> row)
      : code(share.code), sort(sort),
        keys(code, sort.getKeys(), share.bindings.at(sort.getKeys()), row),
        order(code, sort.getIndices(), share.bindings.at(sort.getIndices()), row),
        counts(share.scratch), copy(code.word(counts, digits)) {}

  void emit(Int length) {
    Value differing = code.loop(0, length, 1, code(0), [&](Int i, ValueRange seen) {
      code.store(code(i), order.at(i));
      return Values{code.make<arith::OrIOp>(seen[0], code.make<arith::XOrIOp>(bits(i), bits(0)))};
    })[0];
    code.loop(0, 64, digitBits, [&](Int shift) {
      code.when(code.less(0, digitOf(differing, shift)), [&] { sortByDigit(length, shift); });
    });
  }

private:
  /// In unsigned order.
  Value bits(Int i) {
    Value key = keys.load(i);
    int64_t width = key.getType().getIntOrFloatBitWidth();
    if (width < 64)
      key = code.make<arith::ExtUIOp>(Type(code.getI64Type()), key);
    uint64_t sign = sort.getUnsignedKeys() ? 0 : uint64_t{1} << (width - 1);
    return code.make<arith::XOrIOp>(
        key, code(static_cast<int64_t>(sort.getDescending() ? ~sign : sign)));
  }
  Int digitOf(Value key, Int shift) {
    return code.integer(code.make<arith::ShRUIOp>(key, code(shift))) % digits;
  }
  /// Returns the count from before.
  Int addToCount(Int digit, Int amount) {
    Int old = code.integer(code.load(code.word(counts, digit), code.getI64Type()));
    code.store(code(old + amount), code.word(counts, digit));
    return old;
  }

  void sortByDigit(Int length, Int shift) {
    code.loop(0, digits, 1, [&](Int digit) { code.store(code(0), code.word(counts, digit)); });
    code.loop(0, length, 1, [&](Int i) {
      code.store(order.load(i), code.word(copy, i));
      addToCount(digitOf(bits(i), shift), 1);
    });
    code.loop(0, digits, 1, code(0), [&](Int digit, ValueRange before) {
      Value count = code.load(code.word(counts, digit), code.getI64Type());
      code.store(before[0], code.word(counts, digit));
      return Values{code(code.integer(before[0]) + code.integer(count))};
    });
    code.loop(0, length, 1, [&](Int i) {
      Value index = code.load(code.word(copy, i), code.getI64Type());
      code.store(index, order.at(addToCount(digitOf(bits(code.integer(index)), shift), 1)));
    });
  }

  Code &code;
  plan::SortOp sort;
  SortRow keys, order;
  Value counts, copy;
};

class HeapSorter {
public:
  HeapSorter(Share &share, plan::SortOp sort, ArrayRef<Int> row)
      : code(share.code), sort(sort),
        keys(code, sort.getKeys(), share.bindings.at(sort.getKeys()), row),
        order(code, sort.getIndices(), share.bindings.at(sort.getIndices()), row) {}

  void emit(Int length) {
    code.loop(0, length, 1, [&](Int i) { code.store(code(i), order.at(i)); });
    // The first half of the steps builds the heap, and the rest take its top off.
    Int parents = length / 2;
    code.loop(0, parents + length - 1, 1, [&](Int step) {
      Int size = min(length, parents + length - 1 - step);
      code.when(code.less(size, length), [&] { swap(0, size); });
      siftDown(max(parents - 1 - step, 0), size);
    });
  }

private:
  Int indexAt(Int position) { return code.integer(order.load(position)); }

  void swap(Int a, Int b) {
    Int first = indexAt(a);
    code.store(code(indexAt(b)), order.at(a));
    code.store(code(first), order.at(b));
  }

  /// Whether what stands at position `a` belongs before what stands at `b`.
  Value precedes(Int a, Int b) {
    Int first = indexAt(a);
    return sortsBefore(code, sort, keys, first, indexAt(b));
  }

  void siftDown(Int root, Int size) {
    code.advanceFrom(root, size / 2, [&](Int parent) {
      Int left = parent * 2 + 1;
      Int right = min(left + 1, size - 1);
      Int child = code.select(precedes(left, right), right, left);
      Value sinks = precedes(parent, child);
      code.when(sinks, [&] { swap(parent, child); });
      return code.select(sinks, child, size);
    });
  }

  Code &code;
  plan::SortOp sort;
  SortRow keys, order;
};

plan::SortOp sortOf(plan::KernelOp kernel) { return *kernel.getOps<plan::SortOp>().begin(); }

bool sortsByRadix(plan::KernelOp kernel, const Target &target) {
  // Few keys do not repay clearing the counts, and the second list should stay in the cache.
  constexpr int64_t fewKeys = 128;
  int64_t most = graph::maxElements(kernel.getReduced());
  return graph::elementOf(sortOf(kernel).getKeys()).isInteger() && most > fewKeys &&
         most * 8 <= target.cacheBytes;
}

} // namespace

int64_t sortScratchBytes(plan::KernelOp kernel, const Target &target) {
  return sortsByRadix(kernel, target) ? (digits + graph::maxElements(kernel.getReduced())) * 8 : 0;
}

void emitSortKernel(KernelEmitter &emitter) {
  constexpr double cyclesPerElement = 100;
  plan::KernelOp kernel = emitter.kernel;
  plan::SortOp sort = sortOf(kernel);
  bool byRadix = sortsByRadix(kernel, emitter.target);
  emitter.addTask(emitter.loops, cyclesPerElement, sortScratchBytes(kernel, emitter.target),
                  [&](Share &share) {
                    Int length = share.code.count(kernel.getReduced());
                    share.forEach(share.code.dims(kernel.getParallel()), [&](ArrayRef<Int> row) {
                      byRadix ? RadixSorter(share, sort, row).emit(length)
                              : HeapSorter(share, sort, row).emit(length);
                    });
                  });
}

} // namespace gradc::codegen::cpu
