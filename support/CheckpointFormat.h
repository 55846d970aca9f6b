// The names and metadata of a checkpoint, as docs/formats.md defines them.
#pragma once

#include "support/Hash.h"
#include "support/Properties.h"
#include "support/Safetensors.h"

namespace gradc::rt {

inline constexpr const char *checksumKey = "checksum";
/// What messages call one that is loaded from a buffer.
inline constexpr std::string_view checkpointInMemory = "the checkpoint in memory";

struct OptimizerRecord {
  std::string name;
  gradc_settings settings{};
  gradc_progress progress{};
  std::map<std::string, double> lrScales{}; ///< Those that are not 1, by parameter.
};

struct BaseTensor {
  gradc_type type;
  uint64_t digest;
};

/// Version 1 is from before the compiler restored parameters that an export had merged or copied.
inline constexpr int checkpointVersion = 2;

struct CheckpointInfo {
  int version = checkpointVersion;
  bool trainableOnly = false;
  std::optional<OptimizerRecord> optimizer;
  Properties properties;
  /// The frozen weights that a partial checkpoint leaves out and relies on.
  std::map<std::string, BaseTensor> base{};
};

Metadata encodeMetadata(const CheckpointInfo &info);
/// Empty for a safetensors file that is not a checkpoint, and so holds only weights.
std::optional<CheckpointInfo> decodeMetadata(const Metadata &metadata, const Source &source);

std::string momentName(std::string_view parameter, size_t which);

/// A sum of hashes, so it holds for any order and padding that a writer chooses.
class Checksum {
public:
  explicit Checksum(const Metadata &metadata);

  /// A hash to which the tensor's bytes have yet to be added.
  static Hash begin(const TensorHeader &tensor);
  void add(const Hash &tensor) { sum += tensor.value(); }
  /// Always 16 digits.
  std::string text() const;

private:
  uint64_t sum = 0;
};

/// Fails if the file has a checksum that its contents do not match.
void verifyChecksum(const Safetensors &file, const Source &source);

} // namespace gradc::rt
