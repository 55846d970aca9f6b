#include "Matrices.h"

#include <bit>

namespace gradc::emulator {
namespace {

uint32_t halfOf(uint32_t word, int which) { return word >> (16 * which) & 0xFFFF; }

/// Lane 8i + r has brought row r of matrix i. Each lane gets two neighbours of each matrix.
void load(WarpWords &words, bool transposed) {
  const WarpWords rows = words;
  for (int lane = 0; lane < 32; ++lane) {
    for (int matrix = 0; matrix < 4; ++matrix) {
      words[lane][matrix] = 0;
      for (const int i : {0, 1}) {
        int row = lane / 4;
        int column = (lane % 4 * 2) + i;
        if (transposed)
          std::swap(row, column);
        words[lane][matrix] |= halfOf(rows[(8 * matrix) + row][column / 2], column % 2) << (16 * i);
      }
    }
  }
}

/// A lane has four registers of A, two of B and four of C.
void multiply(WarpWords &words, bool bfloat16) {
  std::array<std::array<float, 16>, 16> a{};
  std::array<std::array<float, 16>, 8> b{};
  for (int lane = 0; lane < 32; ++lane) {
    const int group = lane / 4;
    const int member = lane % 4;
    const auto unpack = [&](std::array<float, 16> &terms, uint32_t word, int half) {
      if (!bfloat16)
        terms[member + (4 * half)] = std::bit_cast<float>(word & ~0x1FFFU);
      for (int i = 0; bfloat16 && i < 2; ++i)
        terms[(2 * member) + i + (8 * half)] = std::bit_cast<float>(halfOf(word, i) << 16);
    };
    for (int i = 0; i < 4; ++i)
      unpack(a[group + (8 * (i % 2))], words[lane][i], i / 2);
    for (int i = 0; i < 2; ++i)
      unpack(b[group], words[lane][4 + i], i);
  }
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < 4; ++i) {
      auto sum = std::bit_cast<float>(words[lane][6 + i]);
      for (int k = 0; k < (bfloat16 ? 16 : 8); ++k)
        sum += a[(lane / 4) + (8 * (i / 2))][k] * b[(lane % 4 * 2) + (i % 2)][k];
      words[lane][i] = std::bit_cast<uint32_t>(sum);
    }
  }
}

bool isLoad(MatrixOp op) { return op == MatrixOp::Load || op == MatrixOp::LoadTransposed; }

} // namespace

int operandCount(MatrixOp op) { return isLoad(op) ? 4 : mostMatrixWords; }

void apply(MatrixOp op, WarpWords &words) {
  if (isLoad(op))
    load(words, op == MatrixOp::LoadTransposed);
  else
    multiply(words, op == MatrixOp::MultiplyBfloat16);
}

} // namespace gradc::emulator
