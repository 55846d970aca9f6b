#include "codegen/cpu/Loops.h"

using namespace mlir;

namespace gradc::codegen::cpu {

void forEachRun(Code &code, ArrayRef<Int> extents, Int begin, Int end,
                function_ref<void(Int, ArrayRef<Int>, Int)> body) {
  if (extents.size() <= 1)
    return body(begin, ArrayRef(begin).take_front(extents.size()), end - begin);
  code.advanceFrom(begin, end, [&](Int position) {
    Ints indices = delinearize(position, extents);
    Int length = min(extents.back() - indices.back(), end - position);
    body(position, indices, length);
    return position + length;
  });
}

void forEachPoint(Code &code, ArrayRef<Int> extents, Int begin, Int end,
                  function_ref<void(Int, ArrayRef<Int>)> body) {
  forEachRun(code, extents, begin, end, [&](Int position, ArrayRef<Int> first, Int length) {
    code.loop(0, length, 1, [&](Int i) {
      Ints indices(first);
      if (!indices.empty())
        indices.back() = indices.back() + i;
      body(position + i, indices);
    });
  });
}

int64_t VectorLoop::widthFor(const Dim &extent, int64_t lanes, int64_t registers) {
  int64_t width = lanes * registers;
  while (width > lanes && exactDiv(extent, lanes) && !exactDiv(extent, width))
    width /= 2;
  return std::min(width,
                  static_cast<int64_t>(llvm::PowerOf2Ceil(std::max<int64_t>(extent.upper(), 1))));
}

Values VectorLoop::run(Code &code, Point point, Int begin, Int end, ValueRange carried,
                       function_ref<Values(const Point &, ValueRange)> body) const {
  point.vectorLoop = loop;
  auto at = [&](Int index, const Lanes &lanes, ValueRange values) {
    point.indices[loop] = index;
    point.lanes = lanes;
    return body(point, values);
  };
  Int wholeEnd = isRagged() ? end - (end - begin) % width : end;
  Values results(carried);
  if (extent.upper() >= width)
    results = code.loop(begin, wholeEnd, width, results,
                        [&](Int i, ValueRange values) { return at(i, {width}, values); });
  if (!isRagged())
    return results;
  return code.changeWhen(code.less(wholeEnd, end), results, [&] {
    return at(wholeEnd, code.firstLanes(width, end - wholeEnd), results);
  });
}

} // namespace gradc::codegen::cpu
