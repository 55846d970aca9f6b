// Edits a protobuf message whose other fields stay as they are.
#pragma once

#include "runtime/platform/Files.h"

#include <vector>

namespace gradc::rt {

struct Field {
  uint64_t number = 0;
  Bytes encoded; ///< With its tag.
  Bytes payload; ///< Without tag and length.
};

/// The fields of a message, in order.
class Message {
public:
  Message(const Source &source, Bytes bytes);

  std::vector<Bytes> all(uint64_t number) const;
  /// Empty if there is no such field.
  std::string_view text(uint64_t number) const;
  /// Packed or not.
  std::vector<int64_t> integers(uint64_t number) const;
  Message nested(Bytes payload) const { return {source, payload}; }

  std::vector<Field> fields;

private:
  [[noreturn]] void refuse() const;

  const Source &source;
};

std::string encodeInteger(uint64_t number, uint64_t value);
/// What precedes a payload of this length.
std::string encodePrefix(uint64_t number, size_t length);
inline std::string encodeText(uint64_t number, std::string_view text) {
  return encodePrefix(number, text.size()).append(text);
}

} // namespace gradc::rt
