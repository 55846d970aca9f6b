#include "runtime/platform/Process.h"

#include "runtime/platform/Paths.h"
#include "runtime/platform/windows/Windows.h"

namespace gradc::rt {

int64_t processId() { return GetCurrentProcessId(); }

std::string environmentVariable(const char *name) {
  const std::wstring wideName = pathOf(name);
  std::wstring value(GetEnvironmentVariableW(wideName.c_str(), nullptr, 0), L'\0');
  value.resize(
      GetEnvironmentVariableW(wideName.c_str(), value.data(), static_cast<DWORD>(value.size())));
  return textOf(value);
}

size_t memoryBytes() {
  MEMORYSTATUSEX status{.dwLength = sizeof(status)};
  GlobalMemoryStatusEx(&status);
  return status.ullTotalPhys;
}

} // namespace gradc::rt
