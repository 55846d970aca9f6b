#include "compiler/import/edits/Blocks.h"

#include "compiler/LocatedError.h"
#include "compiler/import/edits/ScratchFile.h"
#include "compiler/import/read/TensorReader.h"

#include <cmath>

using namespace mlir;

namespace gradc::importer {
namespace {

constexpr int64_t valuesAtOnce = 1 << 20;

/// What SSE2 and NEON both have.
using Floats [[gnu::vector_size(16)]] = float;
constexpr int64_t lanes = sizeof(Floats) / sizeof(float);
using Block = std::array<Floats, blockSize / lanes>;

float sumOf(Floats x) { return (x[0] + x[1]) + (x[2] + x[3]); }

/// The nearest whole numbers from `-half` to `half - 1`.
Floats nearestCodes(Floats x, float half) {
  constexpr float noFraction = 3 << 22;
  Floats low = Floats{} - half;
  Floats high = Floats{} + (half - 1);
  x = x < low ? low : x;
  x = x > high ? high : x;
  return (x + noFraction) - noFraction;
}

/// Turns a block into its codes, from `-half` up, and returns its scale.
float roundBlock(Block &block, float half) {
  float extreme = 0;
  for (Floats some : block)
    for (int64_t lane = 0; lane < lanes; ++lane)
      extreme = std::abs(some[lane]) > std::abs(extreme) ? some[lane] : extreme;
  if (extreme == 0)
    return 0;
  // The negative side has one code more, so the scale's sign puts the extreme there.
  for (Floats &some : block)
    some /= -extreme;

  // Each place for the extreme gives other codes, and least squares gives their best step. Outliers
  // matter more than their size says, above all in a table, so the extreme counts twice more.
  constexpr Floats extraCount = {2};
  float step = 0;
  float mostExplained = 0;
  for (float beyond : {0.F, -1.F, -0.6F, -0.3F, 0.3F, 0.6F, 1.F}) {
    Floats ofExtreme = nearestCodes(Floats{} - (half + beyond), half);
    Floats products = -extraCount * ofExtreme;
    Floats squares = extraCount * ofExtreme * ofExtreme;
    for (Floats some : block) {
      Floats codes = nearestCodes(some * (half + beyond), half);
      products += codes * some;
      squares += codes * codes;
    }
    float own = sumOf(products) / sumOf(squares);
    float explained = own * sumOf(products);
    step = explained > mostExplained ? own : step;
    mostExplained = std::max(explained, mostExplained);
  }
  for (Floats &some : block)
    some = nearestCodes(some / step, half);
  return -extreme * step;
}

/// Reads some rows at a time as float32.
class RowReader {
public:
  explicit RowReader(const RowsOf &rows) : rows(rows), data(rows.matrix->data) {
    if (data.type != DataType::Float32)
      halves = data.type == DataType::Float16 ? valuesOf<DataType::Float16>()
                                              : valuesOf<DataType::Bfloat16>();
  }

  void read(int64_t first, int64_t count, std::vector<Block> &blocks) const {
    blocks.assign(count * rows.blocks(), Block{});
    auto *values = reinterpret_cast<float *>(blocks.data());
    int64_t length = rows.length();
    int64_t stride = rows.blocks() * blockSize;
    // A block's width at a time, so that a transposed matrix is read in a few runs too.
    for (int64_t start = 0; start < length; start += blockSize)
      for (int64_t row = first; row < first + count; ++row)
        for (int64_t at = start; at < std::min(start + blockSize, length); ++at)
          values[(row - first) * stride + at] =
              element(rows.isTransposed ? at * data.shape[1] + row : row * length + at);
    releasePages(data.bytes);
  }

private:
  template <DataType Type>
  static ArrayRef<float> valuesOf() {
    static const std::vector<float> all = [] {
      std::vector<float> values;
      for (uint32_t bits = 0; bits <= UINT16_MAX; ++bits) {
        StoredTensor one{Type, {}, {{reinterpret_cast<const std::byte *>(&bits), 2}}};
        values.push_back(static_cast<float>(one.real(0)));
      }
      return values;
    }();
    return all;
  }

  float element(int64_t index) const {
    float value = 0;
    if (uint16_t bits = 0; halves.empty()) {
      std::memcpy(&value, data.bytes.data.data() + index * sizeof value, sizeof value);
    } else {
      std::memcpy(&bits, data.bytes.data.data() + index * sizeof bits, sizeof bits);
      value = halves[bits];
    }
    if (!std::isfinite(value))
      refuse(index, value);
    return value;
  }

  [[noreturn]] void refuse(int64_t index, float value) const {
    const std::string &name = rows.matrix->name;
    throw LocatedError({.tensor = name},
                       llvm::formatv("--quantize: '{0}' has {1} at [{2}, {3}], which no integer "
                                     "can stand for; mend that weight, or leave out --quantize",
                                     name, std::isnan(value) ? "NaN" : "an infinity",
                                     index / data.shape[1], index % data.shape[1])
                           .str());
  }

  const RowsOf &rows;
  const StoredTensor &data;
  /// The value of each pattern of 16 bits.
  ArrayRef<float> halves;
};

void pack(const Block &block, int64_t bits, std::byte *bytes) {
  auto code = [&](int64_t at) {
    return static_cast<int>(block[at / lanes][at % lanes]) + (1 << (bits - 1));
  };
  for (int64_t at = 0; at < blockSize * bits / 8; ++at)
    bytes[at] = static_cast<std::byte>(bits == 8 ? code(at) : code(2 * at) | code(2 * at + 1) << 4);
}

void write(const RowsOf &rows, int64_t bits, ScratchFile &codeFile, ScratchFile &scaleFile) {
  RowReader reader(rows);
  int64_t blockBytes = blockSize * bits / 8;
  int64_t band = std::max<int64_t>(valuesAtOnce / (rows.blocks() * blockSize), 1);
  std::vector<Block> blocks;
  std::vector<std::byte> codes;
  std::vector<float> scales;
  for (int64_t first = 0; first < rows.count(); first += band) {
    reader.read(first, std::min(band, rows.count() - first), blocks);
    codes.resize(blocks.size() * blockBytes);
    scales.resize(blocks.size());
    for (auto [index, block] : llvm::enumerate(blocks)) {
      scales[index] = roundBlock(block, static_cast<float>(1 << (bits - 1)));
      pack(block, bits, &codes[index * blockBytes]);
    }
    codeFile.append(codes);
    scaleFile.append({reinterpret_cast<std::byte *>(scales.data()), scales.size() * sizeof(float)});
  }
}

} // namespace

std::vector<Blocks> roundToBlocks(ArrayRef<RowsOf> matrices, int64_t bits) {
  ScratchFile codeFile;
  ScratchFile scaleFile;
  for (const RowsOf &rows : matrices)
    write(rows, bits, codeFile, scaleFile);

  SharedBytes codes = codeFile.map();
  SharedBytes scales = scaleFile.map();
  auto next = [](SharedBytes &rest, StoredTensor tensor) {
    tensor.bytes = rest;
    tensor.bytes.data = rest.data.take_front(tensor.elements() * byteWidth(tensor.type));
    rest.data = rest.data.drop_front(tensor.bytes.data.size());
    return tensor;
  };
  std::vector<Blocks> all;
  for (const RowsOf &rows : matrices)
    all.push_back(
        {next(codes, {DataType::Uint8, {rows.count(), rows.blocks(), blockSize * bits / 8}}),
         next(scales, {DataType::Float32, {rows.count(), rows.blocks()}})});
  return all;
}

} // namespace gradc::importer
