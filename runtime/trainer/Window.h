#pragma once

#include "support/Elements.h"

#include <vector>

namespace gradc::rt {

/// The parts of mapped files that a program under a memory budget has resident. Giving pages back
/// interrupts every thread, so those that are released stay until their room is needed.
class Window {
public:
  explicit Window(size_t bytes);

  /// `part` lies in the mapping `file`.
  void fetch(Bytes file, Bytes part);
  void release(Bytes part);
  void clear();

private:
  struct Entry {
    Bytes file, part;
    bool isInUse = true;
  };

  void dropAll();

  size_t capacity, usedBytes = 0;
  std::vector<Entry> entries;
};

} // namespace gradc::rt
