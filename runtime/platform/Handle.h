#pragma once

#include "support/Elements.h"

#include <array>
#include <utility>

namespace gradc::rt {

/// An open file. After a call that fails, systemError() tells why.
class Handle {
public:
  /// What changes when a file is written to.
  struct Stamp {
    uint64_t size = 0;
    std::array<int64_t, 2> time{};

    bool operator==(const Stamp &) const = default;
  };

  /// Takes a descriptor or a HANDLE, of which -1 is none.
  explicit Handle(intptr_t own = -1) : native(own) {}
  Handle(Handle &&other) noexcept : native(std::exchange(other.native, -1)) {}
  Handle &operator=(Handle &&other) noexcept {
    std::swap(native, other.native);
    return *this;
  }
  ~Handle();

  /// Fails unless it is a regular file that can be read.
  static Handle toRead(const std::string &path);

  bool isOpen() const { return native != -1; }
  Stamp stamp() const;
  bool write(uint64_t offset, Bytes bytes) const;
  bool read(uint64_t offset, std::span<std::byte> bytes) const;
  /// Returns once it is on the disk.
  bool flush() const;

  /// Its start, to read. Empty if the system refuses.
  Bytes map(size_t size) const;
  static void unmap(Bytes bytes);

  intptr_t native;
};

/// Why this thread's latest call of the system failed.
std::string systemError();

} // namespace gradc::rt
