#include "codegen/cpu/Dequantizer.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>

using namespace mlir;

namespace gradc::codegen::cpu {
namespace {

/// Vectors of one row.
struct RowReader {
  Value numbers(function_ref<int64_t(int64_t)> ofLane) const {
    auto values = llvm::map_to_vector(
        llvm::seq(width), [&](int64_t lane) { return static_cast<int32_t>(ofLane(lane)); });
    return code.make<arith::ConstantOp>(TypedAttr(code.getI32VectorAttr(values)));
  }
  Value all(int64_t number) const {
    return numbers([&](int64_t) { return number; });
  }
  Value all(Int number) const { return code.spread(code(number), width); }
  Type vectorOf(Type element) const { return VectorType::get(width, element); }
  Value codesAt(Int column) const {
    return code.advanceBytes(tables[0], (row * (format.getColumns() / format.perByte())) + column);
  }
  Value entryAt(Value table, Int block) const {
    return code.advance(table, row / format.getBlockRows() * format.blocksInRow() + block,
                        code.getF32Type());
  }

  /// The codes that start at these bits of some 32-bit words.
  Value extract(Value words, Value starts) const {
    if (!format.getIsSigned())
      return code.make<arith::AndIOp>(code.make<arith::ShRUIOp>(words, starts),
                                      all((1 << format.getBits()) - 1));
    Value rest = all(32 - format.getBits());
    return code.make<arith::ShRSIOp>(
        code.make<arith::ShLIOp>(words, code.make<arith::SubIOp>(rest, starts)), rest);
  }

  Value values(Value codes, function_ref<Value(Value)> entriesOf) const {
    Value zero = tables.size() > 2
                     ? entriesOf(tables[2])
                     : code.make<arith::ConstantOp>(
                           TypedAttr(code.getF32FloatAttr(static_cast<float>(format.getZero()))));
    Value real = code.make<arith::SIToFPOp>(vectorOf(code.getF32Type()), codes);
    return code.make<arith::MulFOp>(code.make<arith::SubFOp>(real, code.spread(zero, width)),
                                    code.spread(entriesOf(tables[1]), width));
  }

  Value neighbouringCodes(Int column) const {
    Type word = code.getI32Type();
    Value start = codesAt(column / format.perByte());
    int64_t bits = format.getBits();
    if (bits == 8) {
      Value bytes = code.load(start, code.getI8Type(), {width});
      return format.getIsSigned() ? code.make<arith::ExtSIOp>(vectorOf(word), bytes)
                                  : code.make<arith::ExtUIOp>(vectorOf(word), bytes);
    }
    Value words = LLVM::LoadOp::create(code, code.getIntegerType(width * bits), start, 1);
    if (width * bits < 32)
      words = code.make<arith::ExtUIOp>(word, words);
    words = code.make<LLVM::BitcastOp>(
        Type(VectorType::get(llvm::divideCeilSigned(width * bits, 32), word)), words);
    auto sources =
        llvm::map_to_vector(llvm::seq(width), [&](int64_t lane) { return lane * bits / 32; });
    return extract(code.make<vector::ShuffleOp>(words, words, ArrayRef(sources)),
                   numbers([&](int64_t lane) { return lane * bits % 32; }));
  }

  /// They lie in the row, start a byte, and have one scale or one each.
  Value together(Int column) const {
    Lanes lanes{format.getBlockColumns() == 1 ? width : 1};
    return values(neighbouringCodes(column), [&](Value table) {
      return code.load(entryAt(table, column / format.getBlockColumns()), code.getF32Type(), lanes);
    });
  }

  /// Anywhere. Lanes past the end of the row repeat its last.
  Value oneByOne(Int first) const {
    Value columns = code.make<arith::MinSIOp>(
        code.make<arith::AddIOp>(all(first), code.laneNumbers(width, code.getI64Type())),
        all(Int(format.getColumns() - 1)));
    auto over = [&](int64_t divisor) {
      return code.make<arith::DivUIOp>(columns, all(Int(divisor)));
    };
    Type words = vectorOf(code.getI32Type());
    Value bytes = code.gather(codesAt(0), over(format.perByte()), code.getI8Type(), {width});
    Value inByte = code.make<arith::AndIOp>(code.make<arith::TruncIOp>(words, columns),
                                            all(format.perByte() - 1));
    Value codes = extract(code.make<arith::ExtUIOp>(words, bytes),
                          code.make<arith::MulIOp>(inByte, all(format.getBits())));
    return values(codes, [&](Value table) {
      return code.gather(entryAt(table, 0), over(format.getBlockColumns()), code.getF32Type(),
                         {width});
    });
  }

  /// It starts at a multiple of the width, or lies wholly past the row's end and may be anything.
  Value grain(Int column) const {
    int64_t columns = format.getColumns();
    if (columns % width == 0)
      return together(min(column, columns - width));
    return code.either(
        code.less(columns - width, column), [&] { return Values{oneByOne(column)}; },
        [&] { return Values{together(column)}; })[0];
  }

  Code &code;
  plan::QuantizationAttr format;
  ArrayRef<Value> tables;
  Int row;
  int64_t width;
};

} // namespace

Value Dequantizer::load(Code &code, Int down, Int across, int64_t width) const {
  RowReader reader{code, format, tables, row + down, grain == 0 ? width : grain};
  if (grain == 0)
    return reader.oneByOne(column + across);
  Value whole = reader.grain(column + across);
  for (int64_t done = grain; done < width; done += grain)
    whole = code.make<vector::ShuffleOp>(whole, reader.grain(column + across + done),
                                         graph::AxesRef(graph::allAxes(done + grain)));
  return whole;
}

void Dequantizer::forEachTable(Code &code, Int rows, Int columns,
                               function_ref<void(Value, Int, Int, Int)> visit) const {
  RowReader reader{code, format, tables, row};
  int64_t perByte = format.perByte();
  visit(reader.codesAt(column / perByte), rows, format.getColumns() / perByte, columns / perByte);
  constexpr int64_t entryBytes = sizeof(float);
  for (Value table : ArrayRef(tables).drop_front())
    visit(reader.entryAt(table, column / format.getBlockColumns()),
          ceilDiv(rows, format.getBlockRows()), format.blocksInRow() * entryBytes,
          ceilDiv(columns, format.getBlockColumns()) * entryBytes);
}

int64_t Dequantizer::grainFor(plan::QuantizationAttr format, int64_t lanes, graph::ShapeRef steps) {
  bool hasBlocks = format.getBlockColumns() > 1 && format.blocksInRow() > 1;
  int64_t grain = hasBlocks ? std::gcd(lanes, format.getBlockColumns()) : lanes;
  auto isAligned = [&](const graph::Dim &step) {
    return exactDiv(step, format.getColumns()) || exactDiv(step, grain);
  };
  return grain >= 4 && llvm::all_of(steps, isAligned) ? grain : 0;
}

std::string Dequantizer::name() const {
  return llvm::formatv("{0}{1}-{2}.{3}in{4}x{5}by{6}", format.getIsSigned() ? "i" : "u",
                       format.getBits(),
                       tables.size() > 2 ? "zeros" : std::to_string(format.getZero()),
                       format.getColumns(), format.getBlockRows(), format.getBlockColumns(), grain);
}

Values Dequantizer::arguments(Code &caller) const {
  Values all = tables;
  all.append({caller(row), caller(column)});
  return all;
}

Dequantizer Dequantizer::inRoutine(Code &code) const {
  ValueRange own = ValueRange(code.function().getArguments()).take_back(tables.size() + 2);
  return {format, grain, own.drop_back(2), code.integer(own[tables.size()]),
          code.integer(own.back())};
}

} // namespace gradc::codegen::cpu
