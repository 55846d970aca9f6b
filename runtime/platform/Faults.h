// What the system does when a mapped file cannot be read.
#pragma once

#include "support/Elements.h"

namespace gradc::rt {

/// From now on such a read calls `mend` on its thread, in a signal handler. It is tried again if
/// that returns true, and is the application's fault otherwise. Call this once.
void catchReadFaults(bool (*mend)(const std::byte *address));

/// For `mend`: puts zeros in the place of a whole mapped file.
bool replaceByZeros(Bytes mapped);

} // namespace gradc::rt
