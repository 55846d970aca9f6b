#include "train/data/Archive.h"

#include "runtime/platform/Process.h"
#include "train/data/WatchedFile.h"

#define ZLIB_CONST
#include <zlib.h>

namespace gradc::data {
namespace {

constexpr uint32_t localHeaderMagic = 0x04034b50;
constexpr uint32_t directoryEntryMagic = 0x02014b50;
constexpr uint32_t zip64LocatorMagic = 0x07064b50;
constexpr uint32_t inZip64 = 0xffffffff;

enum class Framing : uint8_t { Gzip, Raw };

/// Grows with what really comes out, so a false size in a header costs nothing.
Blob inflateAll(const Blob &input, Framing framing, size_t expectedSize) {
  // Growing holds the old and the new buffer at once.
  const size_t room = rt::memoryBytes() / 3;
  z_stream stream{};
  if (inflateInit2(&stream, framing == Framing::Gzip ? MAX_WBITS + 16 : -MAX_WBITS) != Z_OK)
    throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream *)> cleanUp(&stream, inflateEnd);

  auto output = std::make_shared<std::vector<std::byte>>();
  std::vector<std::byte> chunk(size_t{1} << 16);
  Bytes rest = input.bytes;
  for (int status = Z_OK; status != Z_STREAM_END || !rest.empty();) {
    if (status == Z_STREAM_END) // A gzip file may be several, end to end.
      inflateReset(&stream);
    const size_t offered = std::min(rest.size(), size_t{1} << 30);
    stream.next_in = reinterpret_cast<const Bytef *>(rest.data());
    stream.avail_in = offered;
    stream.next_out = reinterpret_cast<Bytef *>(chunk.data());
    stream.avail_out = chunk.size();
    status = inflate(&stream, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END)
      input.refuse(status == Z_BUF_ERROR ? "is cut short" : "is damaged",
                   ": it cannot be decompressed");
    rest = rest.subspan(offered - stream.avail_in);
    output->insert(output->end(), chunk.begin(), chunk.end() - stream.avail_out);
    if (output->size() > expectedSize)
      input.refuse("is damaged: it is longer than its header says");
    if (output->size() > input.mostUnpacked)
      input.refuse("is too large to decompress within the memory budget: save it uncompressed, so "
                   "it is mapped");
    if (output->size() > room)
      input.refuse("is too large to decompress in memory: save it uncompressed, so it is mapped");
  }
  return {input.label, *output, output};
}

/// Sizes and offsets past 4 GB are in an extra field, in this order.
void readZip64Field(const Blob &extra, ZipMember &member) {
  for (size_t at = 0; at < extra.bytes.size(); at += 4 + extra.at<uint16_t>(at + 2)) {
    if (extra.at<uint16_t>(at) != 1)
      continue;
    size_t next = at + 4;
    for (uint64_t *field : {&member.size, &member.storedSize, &member.offset})
      if (*field == inZip64) {
        *field = extra.at<uint64_t>(next);
        next += 8;
      }
  }
}

} // namespace

Blob gunzip(const Blob &file) { return inflateAll(file, Framing::Gzip, SIZE_MAX); }

std::vector<ZipMember> listZip(const Blob &file) {
  constexpr size_t longestTail = 22 + 0xffff;
  const size_t tailStart = file.bytes.size() - std::min(file.bytes.size(), longestTail);
  const size_t found = rt::asText(file.bytes.subspan(tailStart)).rfind("PK\5\6");
  if (found == std::string_view::npos)
    file.refuse("is cut short: the directory at the end of the archive is missing");
  const size_t end = tailStart + found;
  uint64_t count = file.at<uint16_t>(end + 10);
  uint64_t at = file.at<uint32_t>(end + 16);
  if (end >= 20 && file.at<uint32_t>(end - 20) == zip64LocatorMagic) {
    const Blob record{file.label, file.part(file.at<uint64_t>(end - 12), 56)};
    count = record.at<uint64_t>(32);
    at = record.at<uint64_t>(48);
  }

  std::vector<ZipMember> members;
  while (members.size() < count) {
    if (file.at<uint32_t>(at) != directoryEntryMagic)
      file.refuse("is damaged: its directory has a bad entry");
    const size_t nameLength = file.at<uint16_t>(at + 28);
    const size_t extraLength = file.at<uint16_t>(at + 30);
    members.push_back({.name = std::string(rt::asText(file.part(at + 46, nameLength))),
                       .flags = file.at<uint16_t>(at + 8),
                       .method = file.at<uint16_t>(at + 10),
                       .crc = file.at<uint32_t>(at + 16),
                       .size = file.at<uint32_t>(at + 24),
                       .storedSize = file.at<uint32_t>(at + 20),
                       .offset = file.at<uint32_t>(at + 42)});
    readZip64Field({file.label, file.part(at + 46 + nameLength, extraLength)}, members.back());
    at += 46 + nameLength + extraLength + file.at<uint16_t>(at + 32);
  }
  return members;
}

Blob extractZip(const Blob &file, const ZipMember &member, std::string label) {
  if (file.at<uint32_t>(member.offset) != localHeaderMagic)
    file.refuse("is damaged: '", member.name, "' is not where its directory says");
  const size_t start = member.offset + 30 + file.at<uint16_t>(member.offset + 26) +
                       file.at<uint16_t>(member.offset + 28);
  Blob blob{std::move(label), file.part(start, member.storedSize), file.owner, file.mostUnpacked};
  if ((member.flags & 1) != 0 || (member.method != 0 && member.method != Z_DEFLATED))
    blob.refuse("is encrypted, or compressed in a way that NumPy does not write");
  if (member.method == Z_DEFLATED)
    blob = inflateAll(blob, Framing::Raw, member.size);

  // Checking a larger mapped member would read it all before the first step.
  constexpr size_t largestChecked = size_t{256} << 20;
  if (member.method != Z_DEFLATED && blob.bytes.size() > largestChecked)
    return blob;
  uLong crc = 0;
  forEachPiece(blob.bytes, [&](Bytes piece) {
    crc = crc32_z(crc, reinterpret_cast<const Bytef *>(piece.data()), piece.size());
  });
  if (crc != member.crc)
    blob.refuse("is damaged: it does not match its checksum");
  return blob;
}

} // namespace gradc::data
