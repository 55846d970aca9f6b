#pragma once

#include "support/Elements.h"

#include <vector>

namespace gradc::rt {

/// What the members of a group do together, all built on the application's one function that sums.
/// Every member must make the same calls with the same sizes. Allocates only when made.
class Exchange {
public:
  /// At most `maxTensors` are added between two calls of flush().
  Exchange(const gradc_group &members, size_t maxTensors);

  size_t rank() const { return members.rank; }
  size_t size() const { return members.size; }

  /// Sums values at once, in as many calls as their size takes.
  void sum(gradc_type type, std::span<std::byte> values);
  /// Sums floats of any width by the next flush(). Small tensors share a bucket, and so a call.
  void add(gradc_type type, std::span<std::byte> values);
  void flush();
  /// Forgets what was added, after a failure.
  void discard();

  /// Gives every member the bytes of rank 0.
  void broadcast(std::span<std::byte> bytes);
  /// Shows `use` the members' lists of numbers, joined in order of rank, a piece at a time.
  /// `before` counts those of lower ranks, and `total` those of all.
  void gather(std::span<const int64_t> own, size_t before, size_t total, const auto &use) {
    for (size_t first = 0; first < total; first += words.size()) {
      const std::span piece = std::span(words).first(std::min(words.size(), total - first));
      for (size_t at = first; int64_t &word : piece) {
        word = at >= before && at - before < own.size() ? own[at - before] : 0;
        ++at;
      }
      sum(GRADC_INT64, std::as_writable_bytes(piece));
      use(piece);
    }
  }

private:
  struct Pending {
    gradc_type type;
    std::byte *values;
    size_t count;
  };

  gradc_group members;
  std::vector<int64_t> words;
  std::vector<float> bucket;
  size_t filled = 0;
  std::vector<Pending> pending;
};

} // namespace gradc::rt
