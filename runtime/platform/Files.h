#pragma once

#include "runtime/platform/Handle.h"

#include <algorithm>

namespace gradc::rt {

/// Bytes to read: a mapped file, or the caller's memory.
class Source {
public:
  explicit Source(const std::string &path);
  Source(const void *data, size_t size, std::string name);
  Source(const Source &) = delete;
  Source &operator=(const Source &) = delete;
  ~Source();

  Bytes bytes() const { return contents; }
  /// What messages call it.
  const std::string &name() const { return label; }
  /// The same with any links followed, which still means something once they are gone.
  const std::string &realName() const { return realLabel; }
  /// Lets pages that have been read stop counting as resident, with those that the system brought
  /// in beside them. They stay readable.
  void release(Bytes part) const;
  bool isMapped() const { return file.isOpen() && !contents.empty(); }
  /// Whether a file has been written to or cut since it was opened.
  bool hasChanged() const { return isMapped() && file.stamp() != stamp; }

  /// Calls `use` on one piece of `part` after another, releasing each.
  void stream(Bytes part, const auto &use) const {
    constexpr size_t pieceBytes = size_t{1} << 20;
    for (size_t at = 0; at < part.size(); at += pieceBytes) {
      const Bytes piece = part.subspan(at, std::min(pieceBytes, part.size() - at));
      use(piece);
      release(piece);
    }
  }

private:
  Bytes contents;
  std::string label, realLabel;
  Handle file;
  Handle::Stamp stamp;
};

/// Somewhere to write.
class Sink {
public:
  Sink() = default;
  Sink(const Sink &) = delete;
  Sink &operator=(const Sink &) = delete;
  virtual ~Sink() = default;

  virtual void writeAt(size_t offset, Bytes bytes) = 0;
  void append(Bytes bytes) {
    writeAt(end, bytes);
    end += bytes.size();
  }
  void append(std::string_view text) { append(asBytes(text)); }
  size_t size() const { return end; }

private:
  size_t end = 0;
};

/// The caller's buffer, whose capacity has been checked.
class MemorySink final : public Sink {
public:
  explicit MemorySink(void *buffer) : buffer(static_cast<std::byte *>(buffer)) {}
  void writeAt(size_t offset, Bytes bytes) override;

private:
  std::byte *buffer;
};

/// A file that appears under its path whole, on commit(), or not at all.
class AtomicFile final : public Sink {
public:
  /// With a number, the name that it may have until then. The names are few and known, so that the
  /// next writer in the folder finds what a kill has left.
  static constexpr std::string_view temporaryStem = ".gradc-partial-";

  explicit AtomicFile(std::string path);
  ~AtomicFile() override;

  void writeAt(size_t offset, Bytes bytes) override;
  /// The slow part of commit(), for files that should appear together.
  void flush() const;
  void commit();

private:
  [[noreturn]] void failToWrite() const;

  std::string path;
  std::string target;    ///< `path` with links followed.
  std::string temporary; ///< Empty while there is no file of that name.
  Handle file;
};

} // namespace gradc::rt
