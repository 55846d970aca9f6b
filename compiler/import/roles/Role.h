// The table of roles: what each tensor is to the model's author, and how the file shows it.
#pragma once

#include "dialects/graph/Purpose.h"

#include <cstdint>
#include <string>
#include <vector>

namespace gradc::importer {

using graph::Purpose;

enum class Role : uint8_t { Undecided, Parameter, Buffer, Constant };

/// How a tensor lies, compared with its author's.
enum class Layout : uint8_t {
  Unknown,
  Same,
  Transposed,
  /// It has the same values, reshaped, reordered, joined or in part.
  Rearranged,
  /// It has other values, so that training it differs from training its source.
  Computed
};

struct TensorRole {
  Role kind = Role::Undecided;
  std::string evidence;
  Layout layout = Layout::Unknown;
  /// The author's name for it, where the file shows that.
  std::string author;
  /// Otherwise the module and the input that read it, which are the same for each of its copies.
  std::string reader;
  /// It is one of several parts of that tensor.
  bool isPiece = false;
  /// More names that patterns match.
  std::vector<std::string> aliases;
  /// Those of them that the author has as its transpose.
  std::vector<std::string> turnedAliases;
  /// The file does not settle it, and the warning names it.
  bool inDoubt = false;
  /// A parameter that its author did not train.
  bool isFrozen = false;
  /// A buffer that training or the data sets, so that every checkpoint has it.
  bool isStatistic = false;
  /// A statistic that the data sets before training.
  bool isFitted = false;
  /// A buffer or constant that does not fold into the code, so that a checkpoint can replace it.
  bool isHeld = false;

  // For an input or an output.
  Purpose purpose = Purpose::Data;
  /// The likeliest axis for the samples, which `--batch` is for. Negative for none.
  int64_t sampleAxis = 0;

  // What a checkpoint of version 1 may have in its place.
  bool mayBeAbsent = false;
  /// The names that it may have there, in order: the last is the tensor that it was merged with.
  std::vector<std::string> formerNames;
  /// The file's copies of it, which are now computed from it.
  std::vector<std::string> copies;
};

/// What the file shows to be amiss, beyond its single tensors.
struct Doubts {
  /// Parameters that it lists and no longer holds as they were.
  std::vector<std::string> lostParameters;
  /// Pairs of equal tensors that may have been one.
  std::vector<std::pair<std::string, std::string>> possibleTies;
  std::vector<std::string> layersWithoutBias;
  /// Buffers that the model reads and updates as it trains, where the file has lost the update.
  std::vector<std::string> staleBuffers;
  /// Nodes of a model in training mode whose numbers stay random in evaluation.
  std::vector<std::string> randomNodes;
};

} // namespace gradc::importer
