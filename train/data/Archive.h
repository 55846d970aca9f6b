// gzip files, and as much of ZIP as NumPy writes. libzip does not tell where a member starts, so
// with it an array could not stay mapped.
#pragma once

#include "train/data/Blob.h"

namespace gradc::data {

inline constexpr std::string_view gzipMagic = "\x1f\x8b";
inline constexpr std::string_view zipMagic = "PK";

Blob gunzip(const Blob &file);

struct ZipMember {
  std::string name;
  uint16_t flags = 0;
  uint16_t method = 0;
  uint32_t crc = 0;
  uint64_t size = 0;
  uint64_t storedSize = 0;
  uint64_t offset = 0;
};

std::vector<ZipMember> listZip(const Blob &file);
/// A member that is not compressed stays in the file.
Blob extractZip(const Blob &file, const ZipMember &member, std::string label);

} // namespace gradc::data
