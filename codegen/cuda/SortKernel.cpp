// A long row is sorted by its keys' bytes, from the lowest up, with two launches for each: one
// counts the digits in each part of the row, and one moves the indices. In a short row, a thread
// finds the place of one key by counting those before it.
#include "codegen/SortOrder.h"
#include "codegen/cuda/Mapping.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace gradc::codegen::cuda {
namespace {

static_assert(plan::sortRadix == blockThreads, "each thread looks after one digit");

Stage byCounting(const Mapping &mapping, plan::SortOp sort) {
  FlatLoops keys{mapping.loops, graph::allAxes(std::ssize(mapping.loops))};
  return forEachThread(keys.count(), [&mapping, keys, sort](ThreadCode &code, Bindings &bindings,
                                                            Int position) mutable {
    plan::KernelOp kernel = mapping.kernel;
    Point point = mapping.origin();
    keys.place(code, position, point);
    ArrayRef<Int> row = ArrayRef(point.indices).take_front(mapping.parallel);
    Int own = kernel.getReduced().empty() ? 0 : point.indices.back();
    SortRow others(code, sort.getKeys(), bindings.at(sort.getKeys()), row);
    Values place =
        code.loop(0, code.count(kernel.getReduced()), 1, code(0), [&](Int other, ValueRange count) {
          return Values{code(code.integer(count[0]) +
                             code.select(sortsBefore(code, sort, others, other, own), 1, 0))};
        });
    code.store(code(own), SortRow(code, sort.getIndices(), bindings.at(sort.getIndices()), row)
                              .at(code.integer(place[0])));
  });
}

/// Bits that rise, as an unsigned number, with the place of the key.
Value orderedBits(Code &code, plan::SortOp sort, Value key) {
  unsigned width = key.getType().getIntOrFloatBitWidth();
  Type type = code.getIntegerType(width);
  auto constant = [&](const APInt &bits) {
    return code.make<arith::ConstantOp>(TypedAttr(code.getIntegerAttr(type, bits)));
  };
  Value sign = constant(APInt::getSignMask(width));
  Value ones = constant(APInt::getAllOnes(width));
  Value bits = key;
  if (auto floats = dyn_cast<FloatType>(key.getType())) {
    bits = code.make<arith::BitcastOp>(type, key);
    Value size = code.make<arith::AndIOp>(bits, constant(APInt::getSignedMaxValue(width)));
    Value isNan = code.make<arith::CmpIOp>(
        arith::CmpIPredicate::ugt, size,
        constant(APFloat::getInf(floats.getFloatSemantics()).bitcastToAPInt()));
    // The two zeros are equal, and so are all NaNs.
    Value ordered = code.make<arith::SelectOp>(
        code.make<arith::CmpIOp>(arith::CmpIPredicate::eq, bits, size),
        code.make<arith::AddIOp>(sign, size), code.make<arith::SubIOp>(sign, size));
    bits = code.make<arith::SelectOp>(isNan, ones, ordered);
  } else if (!sort.getUnsignedKeys()) {
    bits = code.make<arith::XOrIOp>(key, sign);
  }
  if (sort.getDescending())
    bits = code.make<arith::XOrIOp>(bits, ones);
  return width == 64 ? bits : code.make<arith::ExtUIOp>(Type(code.getI64Type()), bits);
}

/// One block's part of one row, in the pass for one byte.
class RadixPass {
public:
  RadixPass(const Mapping &mapping, ThreadCode &code, Bindings &bindings, Int block, int64_t byte)
      : code(code), sort(plan::wholeOpOf<plan::SortOp>(mapping.kernel)), parts(mapping.parts),
        byte(byte), passes(graph::byteWidth(graph::elementOf(sort.getKeys()))), part(block % parts),
        thread(code.thread()), length(code.count(mapping.loops.back())),
        row(rowOf(mapping, code, block / parts)),
        keys(code, sort.getKeys(), bindings.at(sort.getKeys()), row),
        result(code, sort.getIndices(), bindings.at(sort.getIndices()), row),
        counts(code.word(mapping.workspace(bindings),
                         block / parts * (length + parts * plan::sortRadix))),
        digits(code.sharedMemory(blockThreads * 2)) {}

  void count() {
    Int found = forEachTile(0, [&](Int, Int before) {
      Int after = forOwnDigits(before, [](Int, Int) {});
      code.barrier();
      return after;
    });
    code.store(code(found), countAt(part));
  }

  void move() {
    Values sums = code.loop(0, parts, 1, Values{code(0), code(0)}, [&](Int other, ValueRange sum) {
      Int found = loadWord(countAt(other));
      return Values{code(code.integer(sum[0]) + found),
                    code(code.integer(sum[1]) + code.select(code.less(other, part), found, 0))};
    });
    Value totals = code.sharedMemory(blockThreads * 8);
    code.store(sums[0], code.word(totals, thread));
    code.barrier();
    Values start = code.loop(0, thread, 1, sums[1], [&](Int smaller, ValueRange sum) {
      return Values{code(code.integer(sum[0]) + loadWord(code.word(totals, smaller)))};
    });

    Value places = code.sharedMemory(blockThreads * 8);
    forEachTile(code.integer(start[0]), [&](Int position, Int next) {
      Int after = forOwnDigits(
          next, [&](Int i, Int place) { code.store(code(place), code.word(places, i)); });
      code.barrier();
      code.when(code.less(position, length), [&] {
        code.store(code(indexAt(position)), orderAt(byte, loadWord(code.word(places, thread))));
      });
      return after;
    });
  }

private:
  static Ints rowOf(const Mapping &mapping, Code &code, Int number) {
    return delinearize(number, code.dims(ShapeRef(mapping.loops).drop_back()));
  }

  Int loadWord(Value address) { return code.integer(code.load(address, code.getI64Type())); }
  Value countAt(Int of) { return code.word(counts, of * plan::sortRadix + thread); }

  /// The passes take turns between the workspace and the result, and end in the result.
  Value orderAt(int64_t pass, Int position) {
    return (passes - pass) % 2 == 1 ? result.at(position)
                                    : code.word(counts, position + parts * plan::sortRadix);
  }
  Int indexAt(Int position) { return byte == 0 ? position : loadWord(orderAt(byte - 1, position)); }

  /// Puts the digits of each tile of this part into shared memory. `visit` must end with a barrier.
  Int forEachTile(Int initial, function_ref<Int(Int position, Int carried)> visit) {
    Int tiles = ceilDiv(length, parts * blockThreads);
    Values last = code.loop(0, tiles, 1, code(initial), [&](Int tile, ValueRange carried) {
      Int position = (part * tiles + tile) * blockThreads + thread;
      Values digit = code.changeWhen(code.less(position, length), code(plan::sortRadix), [&] {
        Int bits = code.integer(orderedBits(code, sort, keys.load(indexAt(position))));
        return Values{code(bits / (int64_t{1} << (8 * byte)) % plan::sortRadix)};
      });
      code.store(code.make<arith::TruncIOp>(Type(code.getI16Type()), digit[0]),
                 code.advance(digits, thread, code.getI16Type()));
      code.barrier();
      return Values{code(visit(position, code.integer(carried[0])))};
    });
    return code.integer(last[0]);
  }

  /// Numbers the elements of the tile that have this thread's digit, from `first` on.
  Int forOwnDigits(Int first, function_ref<void(Int i, Int number)> visit) {
    Value own = code.make<arith::TruncIOp>(Type(code.getI16Type()), code(thread));
    Values next = code.loop(0, blockThreads, 1, code(first), [&](Int i, ValueRange number) {
      Value digit = code.load(code.advance(digits, i, code.getI16Type()), code.getI16Type());
      return code.changeWhen(code.make<arith::CmpIOp>(arith::CmpIPredicate::eq, digit, own), number,
                             [&] {
                               visit(i, code.integer(number[0]));
                               return Values{code(code.integer(number[0]) + 1)};
                             });
    });
    return code.integer(next[0]);
  }

  ThreadCode &code;
  plan::SortOp sort;
  int64_t parts, byte, passes;
  Int part, thread, length;
  Ints row;
  SortRow keys, result;
  /// This row's share of the workspace.
  Value counts;
  Value digits;
};

} // namespace

Stages sortStages(const Mapping &mapping) {
  auto sort = plan::wholeOpOf<plan::SortOp>(mapping.kernel);
  if (mapping.parts == 1)
    return {byCounting(mapping, sort)};
  Stages stages;
  Dim blocks = FlatLoops{Shape(ShapeRef(mapping.loops).drop_back())}.count() * mapping.parts;
  for (int64_t byte = 0; byte < graph::byteWidth(graph::elementOf(sort.getKeys())); ++byte)
    for (auto work : {&RadixPass::count, &RadixPass::move})
      stages.push_back(
          {blocks, [&mapping, byte, work](ThreadCode &code, Bindings &bindings, Int block) {
             (RadixPass(mapping, code, bindings, block, byte).*work)();
           }});
  return stages;
}

} // namespace gradc::codegen::cuda
