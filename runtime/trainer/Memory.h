#pragma once

#include "runtime/program/Device.h"

#include <vector>

namespace gradc::rt {

struct Region {
  size_t offset = 0;
  size_t bytes = 0;
};

/// Memory from the application's allocator, or pages that cost nothing until they are touched.
class Block {
public:
  Block() = default;
  /// With a device, it has a twin there: of the whole, or one of each of the `parts`. The system
  /// need not be able to back `unlikelyBytes` of it.
  Block(const gradc_options &options, size_t bytes, Device *device,
        std::span<const Region> parts = {}, size_t unlikelyBytes = 0);
  Block(Block &&other) noexcept { *this = std::move(other); }
  Block &operator=(Block &&other) noexcept;
  ~Block();

  std::byte *data() const { return start; }
  bool startsZeroed() const { return options.allocate == nullptr && twins.empty(); }

private:
  struct Reserved {
    size_t bytes;
  };
  Block(const gradc_options &options, size_t bytes, Reserved reserved);

  gradc_options options{};
  size_t allocatedBytes = 0;
  std::byte *start = nullptr;
  std::vector<std::shared_ptr<void>> twins;
};

/// Where everything lies in a trainer's one block. Buffers of a kind lie together, so a kind that
/// is never used leaves whole pages untouched.
struct MemoryPlan {
  /// An offset for each tensor of a kind. Empty where a tensor has no such buffer.
  using Table = std::vector<std::optional<size_t>>;

  struct RowBuffers {
    size_t numbers = 0;
    size_t sums = 0;
  };

  /// The gradient of a parameter with GRADC_ABI_ROW_SPARSE.
  struct SparseTable {
    size_t parameter = 0;
    size_t capacity = 0; ///< Of `stored`, in rows.
    RowBuffers stored;
    RowBuffers incoming;
  };

  MemoryPlan(const Program &program, const gradc_options &options);

  /// Under a memory budget, a mapped parameter has no room for a copy.
  Table parameters;
  Table gradients;
  std::array<Table, 2> moments;
  Table statisticBackups; ///< What to go back to when an update is skipped.
  Table outputs;          ///< For outputs that the caller does not want.
  Table inputGradients;
  Table features;     ///< For each phase.
  Table stagedInputs; ///< These three are only for a device.
  Table landedInputs;
  Table stagedOutputGradients;
  /// These are only for a loss of several parts. See BatchLog.
  Table loggedInputs; ///< Within one batch's memory.
  size_t batchBytes = 0;
  std::vector<size_t> loggedBatches;
  Table statisticsDuringReplay;
  std::vector<SparseTable> sparseTables;
  Region copiesOfMapped;
  Region denseGradients;
  Region allMoments;
  Region zeros; ///< Stands in for any absent output gradient.
  size_t workerScratch = 0;
  size_t workerStride = 0;
  size_t workspace = 0; ///< An entry's scratch, then its saved values.
  gradc_memory sizes{};
  /// All but the workspace. A device allocates each when it is first used.
  std::vector<Region> parts;

  /// The threads that these options stand for, or as many as a memory budget has room for.
  static size_t threadsFor(const Program &program, const gradc_options &options);
  static size_t savedOffset(const gradc_abi_entry &entry);
  static size_t workspaceOf(const gradc_abi_entry &entry);
};

} // namespace gradc::rt
