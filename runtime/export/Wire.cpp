#include "runtime/export/Wire.h"

#include <iterator>
#include <protozero/pbf_reader.hpp>

namespace gradc::rt {
namespace {

using WireType = protozero::pbf_wire_type;

std::string encodeField(uint64_t number, WireType type, uint64_t value) {
  std::string bytes;
  protozero::write_varint(std::back_inserter(bytes), (number << 3) | static_cast<uint64_t>(type));
  protozero::write_varint(std::back_inserter(bytes), value);
  return bytes;
}

Bytes between(const char *start, const char *end) { return std::as_bytes(std::span(start, end)); }

} // namespace

Message::Message(const Source &source, Bytes bytes) : source(source) {
  protozero::pbf_reader reader(reinterpret_cast<const char *>(bytes.data()), bytes.size());
  const auto position = [&] { return reader.data().data(); };
  try {
    for (const char *start = position(); reader.next(); start = position()) {
      const uint64_t number = reader.tag();
      const char *payload = position();
      if (reader.wire_type() == WireType::length_delimited)
        payload = reader.get_view().data();
      else
        reader.skip();
      fields.push_back({number, between(start, position()), between(payload, position())});
    }
  } catch (const protozero::exception &) {
    refuse();
  }
}

void Message::refuse() const {
  fail(GRADC_INVALID_FILE, source.name(), " is damaged, or is not an export template");
}

std::vector<Bytes> Message::all(uint64_t number) const {
  std::vector<Bytes> payloads;
  for (const Field &field : fields)
    if (field.number == number)
      payloads.push_back(field.payload);
  return payloads;
}

std::string_view Message::text(uint64_t number) const {
  const std::vector<Bytes> payloads = all(number);
  return payloads.empty() ? "" : asText(payloads.back());
}

std::vector<int64_t> Message::integers(uint64_t number) const {
  std::vector<int64_t> values;
  try {
    for (const Bytes payload : all(number)) {
      const std::string_view text = asText(payload);
      for (const char *at = text.data(), *end = at + text.size(); at != end;)
        values.push_back(static_cast<int64_t>(protozero::decode_varint(&at, end)));
    }
  } catch (const protozero::exception &) {
    refuse();
  }
  return values;
}

std::string encodeInteger(uint64_t number, uint64_t value) {
  return encodeField(number, WireType::varint, value);
}

std::string encodePrefix(uint64_t number, size_t length) {
  return encodeField(number, WireType::length_delimited, length);
}

} // namespace gradc::rt
