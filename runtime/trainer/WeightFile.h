#pragma once

#include "runtime/platform/Watch.h"

namespace gradc::rt {

/// A mapped file from which frozen weights are read in place.
class WeightFile {
public:
  WeightFile(std::shared_ptr<const Source> source, bool staysResident)
      : watch(std::move(source)), staysResident(staysResident) {}

  const Source &source() const { return *watch.source; }
  bool hasChanged() const { return watch.hasChanged(); }

  void requireUnchanged(std::string_view consequence = "") const {
    if (hasChanged())
      fail(GRADC_IO_ERROR, source().realName(),
           " was changed or cut short while its weights were in use", consequence,
           ": restore it or compile again, and start from the last checkpoint");
  }

  /// Follows a read that is not a kernel's.
  void finishReading(Bytes part) const {
    requireUnchanged();
    if (!staysResident)
      source().release(part);
  }

private:
  Watch watch;
  bool staysResident;
};

/// Where a parameter lies in such a file.
struct Mapping {
  std::shared_ptr<const WeightFile> file;
  /// In ONNX's layout, and in that of the kernels.
  const std::byte *plain = nullptr, *stored = nullptr;
  /// Of the first, or 0 if it is not known yet.
  uint64_t digest = 0;
};

} // namespace gradc::rt
