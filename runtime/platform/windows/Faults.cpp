// Windows lets nobody cut a mapped file short, but its disk or its server may still go away.
#include "runtime/platform/Faults.h"

#include "runtime/platform/windows/Windows.h"

#include <bit>
#include <memory>

namespace gradc::rt {
namespace {

bool (*mendFault)(const std::byte *) = nullptr;
SRWLOCK replacing = SRWLOCK_INIT;

LONG WINAPI handleFault(EXCEPTION_POINTERS *fault) {
  const EXCEPTION_RECORD &record = *fault->ExceptionRecord;
  // Other threads meet the second kind while the file is gone and the zeros are not there yet.
  const bool isRead = (record.ExceptionCode == EXCEPTION_IN_PAGE_ERROR ||
                       record.ExceptionCode == EXCEPTION_ACCESS_VIOLATION) &&
                      record.ExceptionInformation[0] == 0;
  return isRead && mendFault(std::bit_cast<const std::byte *>(record.ExceptionInformation[1]))
             ? EXCEPTION_CONTINUE_EXECUTION
             : EXCEPTION_CONTINUE_SEARCH;
}

} // namespace

void catchReadFaults(bool (*mend)(const std::byte *)) {
  mendFault = mend;
  // Removed at the end, since this code may be in a library that is unloaded.
  static const std::unique_ptr<void, decltype(&RemoveVectoredExceptionHandler)> handler(
      AddVectoredExceptionHandler(1, handleFault), RemoveVectoredExceptionHandler);
}

bool replaceByZeros(Bytes mapped) {
  void *start = const_cast<std::byte *>(mapped.data());
  AcquireSRWLockExclusive(&replacing);
  MEMORY_BASIC_INFORMATION region{};
  VirtualQuery(start, &region, sizeof(region));
  const bool isZero =
      region.Type == MEM_PRIVATE ||
      (UnmapViewOfFile(start) != 0 &&
       VirtualAlloc(start, mapped.size(), MEM_RESERVE | MEM_COMMIT, PAGE_READONLY) != nullptr);
  ReleaseSRWLockExclusive(&replacing);
  return isZero;
}

} // namespace gradc::rt
