#include "Report.h"

#include <cstdlib>
#include <fstream>
#include <iomanip>

namespace gradc::emulator {
namespace {

void print(std::ostream &out, int64_t count) { out << count; }

void print(std::ostream &out, const KernelCounts &counts) {
  out << R"({"launches": )" << counts.launches << R"(, "threads": )" << counts.threads
      << R"(, "sectors": )" << counts.sectors << R"(, "used_bytes": )" << counts.usedBytes << '}';
}

void printMember(std::ostream &out, const char *key, const auto &map) {
  out << std::quoted(key) << ": {";
  for (const char *separator = ""; const auto &[name, value] : map) {
    print(out << separator << std::quoted(name) << ": ", value);
    separator = ", ";
  }
  out << "}, ";
}

// This runs after the program's own static destructors, which may still free device memory.
[[gnu::destructor]] void writeReport() {
  std::ofstream out(setting("REPORT", "/dev/null"), std::ios::app);
  out << '{';
  printMember(out, "calls", report().calls);
  printMember(out, "live", report().live);
  printMember(out, "facts", report().facts);
  printMember(out, "kernels", report().kernels);
  out << R"("violations": [)";
  for (const char *separator = ""; const std::string &violation : report().violations) {
    out << separator << std::quoted(violation);
    separator = ", ";
  }
  out << "]}\n";
}

} // namespace

std::string setting(const std::string &name, const std::string &otherwise) {
  const char *value = std::getenv(("GRADC_EMULATOR_" + name).c_str());
  return value == nullptr ? otherwise : value;
}

int64_t setting(const std::string &name, int64_t otherwise) {
  return std::stoll(setting(name, std::to_string(otherwise)));
}

Report &report() {
  static auto *const instance = new Report;
  return *instance;
}

} // namespace gradc::emulator
