#pragma once

#include "runtime/platform/Files.h"

#include <memory>

namespace gradc::rt {

/// Guards a file that stays mapped. Where reading it would kill the process, because it has been
/// cut short or its disk has failed, it reads as zeros on any thread.
class Watch {
public:
  explicit Watch(std::shared_ptr<const Source> source);
  Watch(const Watch &) = delete;
  Watch &operator=(const Watch &) = delete;
  ~Watch();

  /// If so, nothing that was read since the last time it said no can be trusted.
  bool hasChanged() const;

  const std::shared_ptr<const Source> source;

  struct Slot;

private:
  Slot *slot;
};

} // namespace gradc::rt
