#include "runtime/checkpoint/Lineage.h"

#include <algorithm>
#include <utility>

namespace gradc::rt {

gradc_abi_lineage lineageOf(const gradc_abi_tensor &parameter) {
  const bool hasField = std::cmp_greater(parameter.size, offsetof(gradc_abi_tensor, lineage));
  return hasField && parameter.lineage != nullptr ? *parameter.lineage : gradc_abi_lineage{};
}

bool areCopies(const FileTensor &a, const FileTensor &b) {
  if (a.type != b.type || a.data.size() != b.data.size())
    return false;
  if (std::ranges::equal(a.data, b.data))
    return true;
  if (a.shape.size() != 2)
    return false;
  const size_t width = elementBytes(a.type);
  const size_t rows = a.shape[0];
  const size_t columns = a.shape[1];
  for (size_t at = 0; at < rows * columns; ++at)
    if (std::memcmp(&a.data[at * width], &b.data[((at % columns * rows) + (at / columns)) * width],
                    width) != 0)
      return false;
  return true;
}

} // namespace gradc::rt
