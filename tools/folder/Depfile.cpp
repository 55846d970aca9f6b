#include "tools/folder/Depfile.h"

#include "runtime/platform/Files.h"

#include <algorithm>
#include <set>

namespace gradc::tools {
namespace {

namespace fs = std::filesystem;

/// Whether the readers of depfiles share a spelling for it. CMake drops the escapes of `$` and `#`.
/// The name of a file with external data comes from the model, and with `;` or `!=` in it Make
/// would run it as a command.
bool canBeNamed(std::string_view path) {
  return !path.ends_with(')') && std::ranges::all_of(path, [](unsigned char c) {
    return c >= 0x80 || std::isalnum(c) != 0 ||
           std::string_view(" +,/_.~@-()[]{}!%").find(static_cast<char>(c)) != std::string::npos;
  });
}

std::string escaped(std::string_view path) {
  std::string text;
  for (const char c : path) {
    if (c == ' ' || c == '#' || c == '$')
      text += c == '$' ? '$' : '\\';
    text += c;
  }
  return text;
}

std::string dependencyRule(const fs::path &target, const std::vector<fs::path> &sources,
                           const train::Notes &warn) {
  // Nothing makes this file, so whatever depends on it is always out of date.
  const std::string missing = "gradc-always-compile";
  std::set<std::string> names;
  for (const fs::path &source : sources) {
    const std::string path = fs::absolute(source);
    if (!canBeNamed(path))
      warn(rt::concat("a depfile cannot name '", path,
                      "', so every build will compile the model again: rename it"));
    names.insert(canBeNamed(path) ? escaped(path) : missing);
  }

  std::string rule = escaped(target.lexically_normal().string()) + ":";
  for (const std::string &name : names)
    rule += " \\\n  " + name;
  // With a rule of its own, a source that was removed does not stop Make.
  for (const std::string &name : names)
    rule += "\n" + name + ":";
  return rule + "\n";
}

} // namespace

void writeDepfile(const std::string &path, const fs::path &object,
                  const std::vector<fs::path> &sources, const train::Notes &warn) {
  rt::AtomicFile file(path);
  file.append(dependencyRule(object, sources, warn));
  file.commit();
}

} // namespace gradc::tools
