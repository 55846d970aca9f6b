#include "train/files/Destinations.h"

#include "runtime/platform/UserFiles.h"
#include "support/CheckpointFormat.h"
#include "support/Glob.h"
#include "train/Wording.h"
#include "train/files/Receipts.h"

#include <algorithm>

namespace gradc::train {
namespace {

namespace fs = std::filesystem;
using rt::isPresent;

/// In the order of FileKind.
constexpr std::array kindNames{"a checkpoint",
                               "a log of metrics",
                               "a plot",
                               "a drawing",
                               "a trace",
                               "a depfile",
                               "a record of a compilation",
                               "a file of outputs",
                               "an export",
                               "the data of an export"};

const char *nameOf(FileKind kind) { return kindNames.at(static_cast<size_t>(kind)); }

bool needsReceipt(FileKind kind) {
  return kind == FileKind::Outputs || kind == FileKind::Export || kind == FileKind::ExportData;
}

bool areOneFile(const std::string &a, const std::string &b) {
  std::error_code missing;
  return fs::equivalent(pathOf(a), pathOf(b), missing) || realPath(a) == realPath(b);
}

bool isCheckpoint(const std::string &path, const rt::Source &source) {
  // The initial weights of a compiled model may have the format of one.
  if (fs::path real = realPath(path);
      real.extension() == ".safetensors" && isPresent(textOf(real.replace_extension(".export"))))
    return false;
  try {
    return rt::decodeMetadata(rt::Safetensors(source).metadata, source).has_value();
  } catch (const rt::Failure &) {
    return false;
  }
}

bool isDepfile(std::string_view text) {
  for (size_t start = 0, end = 0; start < text.size(); start = end + 1) {
    end = std::min(text.find('\n', start), text.size());
    const std::string_view line = text.substr(start, end - start);
    if (start == 0
            ? !line.ends_with(".o: \\")
            : !line.starts_with("  /") && !line.ends_with(':') && !line.starts_with("  gradc-"))
      return false;
  }
  return text.ends_with(":\n");
}

bool isOurs(const std::string &path, FileKind kind) {
  const rt::Source source(path);
  const std::string_view start = rt::asText(source.bytes()).substr(0, size_t{1} << 16);
  const auto matches = [&](const char *pattern) { return rt::matchesGlob(pattern, start); };
  switch (kind) {
  case FileKind::Checkpoint:
    return isCheckpoint(path, source);
  case FileKind::Metrics: // Someone's remarks may come first.
    return matches(R"(*{"step":[0-9]*,"epoch":[0-9]*,"loss":*,"lr":*)");
  case FileKind::Plot:
    return matches("<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 720 *' width='720' *");
  case FileKind::Drawing:
    return matches("digraph {\n*; labelloc=t;\n  node ?shape=box, style=filled, *");
  case FileKind::Trace:
    return matches(R"({"otherData":{"format":"gradc-trace",*)");
  case FileKind::Depfile:
    return isDepfile(rt::asText(source.bytes()));
  case FileKind::ReuseRecord:
    return matches(R"({*"version":*"digest":*)");
  default:
    return hasReceipt(path, nameOf(kind));
  }
}

void requireReplaceable(const std::string &path, FileKind kind) {
  if (fs::is_regular_file(pathOf(path)) && !fs::is_empty(pathOf(path)) && !isOurs(path, kind))
    refuse("writing '", path, "' would replace a file that is not ", nameOf(kind),
           " as gradc wrote it: remove it, or choose another name");
}

} // namespace

fs::path realPath(const std::string &path) {
  constexpr int maxLinks = 40;
  std::error_code error;
  fs::path real = fs::absolute(pathOf(path), error);
  for (int links = 0; links < maxLinks && fs::is_symlink(real, error); ++links)
    real = real.parent_path() / fs::read_symlink(real, error);
  const fs::path canonical = fs::weakly_canonical(real, error);
  return error ? real : canonical;
}

bool isStream(const std::string &path) {
  std::error_code missing;
  const fs::path file = pathOf(path);
  return fs::is_other(file, missing) || fs::equivalent(file, "/dev/stdout", missing) ||
         fs::equivalent(file, "/dev/stderr", missing);
}

void Destinations::read(const std::vector<std::string> &sources) {
  // Names and paths may have either sign in them, so every way to cut the text counts.
  for (const std::string &source : sources)
    for (size_t start = 0; start < source.size(); ++start)
      for (size_t end = start + 1; end <= source.size(); ++end)
        if ((start == 0 || source[start - 1] == '=') &&
            (end == source.size() || (start != 0 && source[end] == ':')) &&
            isPresent(source.substr(start, end - start)))
          used.push_back(source.substr(start, end - start));
}

void Destinations::readCompiled(const std::string &stem) {
  for (const char *extension : compiledExtensions)
    used.push_back(stem + extension);
}

void Destinations::addCompiled(const std::string &stem) {
  for (const char *extension : compiledExtensions) {
    requireUnused(stem + extension);
    compiled.push_back(stem + extension);
  }
  requireReplaceable(stem + ".reuse", FileKind::ReuseRecord);
  compiled.push_back(stem + ".reuse");
}

void Destinations::requireUnused(const std::string &path) const {
  for (const std::string &other : used)
    if (areOneFile(path, other))
      refuse("writing '", path, "' would replace '", other,
             "', which this command also uses: choose another name");
  for (const std::string &other : compiled)
    if (areOneFile(path, other))
      refuse("writing '", path, "' would replace '", other,
             "', which compiling writes: choose another name");
}

void Destinations::add(const std::string &path, FileKind kind) {
  requireUnused(path);
  if (kind == FileKind::Metrics && isStream(path))
    return;
  requireReplaceable(path, kind);
  // Metrics are added to a file, and all else takes its place. A depfile's folder may be new.
  if (kind == FileKind::Metrics && fs::is_regular_file(pathOf(path)) && !rt::canWrite(pathOf(path)))
    refuse("cannot write '", path, "': ", rt::systemError());
  if (kind != FileKind::Depfile)
    const rt::AtomicFile trial(path);
  used.push_back(path);
  added.emplace_back(path, kind);
}

void Destinations::markWritten() const {
  for (const auto &[path, kind] : added)
    if (needsReceipt(kind) && isPresent(path))
      leaveReceipt(path, nameOf(kind));
}

} // namespace gradc::train
