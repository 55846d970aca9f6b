#include "train/files/Receipts.h"

#include "runtime/platform/Files.h"
#include "runtime/platform/UserFiles.h"
#include "support/Hash.h"
#include "train/files/UserCache.h"

#include <fstream>

namespace gradc::train {
namespace {

constexpr const char *attribute = "user.gradc.receipt";
constexpr std::string_view cachePart = "receipts-1";

std::string receiptFor(const std::string &path, std::string_view kind) {
  rt::Hash hash;
  hash.add(kind);
  const rt::Source source(path);
  source.stream(source.bytes(), [&](rt::Bytes piece) { hash.add(piece); });
  return rt::concat(hash.value());
}

} // namespace

void leaveReceipt(const std::string &path, std::string_view kind) {
  const std::string receipt = receiptFor(path, kind);
  if (rt::setAttribute(path, attribute, receipt))
    return;
  if (const auto cache = openCache(cachePart))
    std::ofstream(*cache / receipt).flush();
}

bool hasReceipt(const std::string &path, std::string_view kind) {
  const std::string receipt = receiptFor(path, kind);
  if (const auto found = rt::attributeOf(path, attribute))
    return found == receipt;
  const auto cache = openCache(cachePart);
  return cache && std::filesystem::exists(*cache / receipt);
}

} // namespace gradc::train
