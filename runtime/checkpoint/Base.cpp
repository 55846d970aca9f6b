#include "runtime/checkpoint/Base.h"

#include "support/Digest.h"

namespace gradc::rt {

uint64_t digestOf(const StoredTensor &tensor, gradc_type type) {
  Digest digest;
  std::vector<std::byte> converted;
  tensor.read([&](size_t, Bytes piece) {
    if (type != tensor.type) {
      const size_t count = piece.size() / elementBytes(tensor.type);
      converted.resize(count * elementBytes(type));
      convertFloats(type, converted.data(), tensor.type, piece.data(), count);
      piece = converted;
    }
    digest.add(piece);
  });
  return digest.value();
}

BaseWeight::BaseWeight(const gradc_abi_tensor &parameter)
    : frozen(isFrozen(parameter)),
      initial(std::cmp_greater(parameter.size, offsetof(gradc_abi_tensor, initial_digest))
                  ? parameter.initial_digest
                  : 0) {}

void BaseWeight::beforeWrite(const StoredTensor &value, bool looksInitial) {
  if (standsIn)
    initial = digest(value);
  standsIn = frozen && initial == 0 && looksInitial;
  current = 0;
}

uint64_t BaseWeight::digest(const StoredTensor &value) const {
  if (current == 0 || !frozen)
    current = digestOf(value, value.type);
  return current;
}

bool BaseWeight::isInitial(const StoredTensor &value) const {
  return frozen && (standsIn || digest(value) == initial);
}

} // namespace gradc::rt
