// The arithmetic of the stand-in cuDNN.
#pragma once

#include "Elements.h"

namespace gradc::emulator {

struct Convolution {
  enum Role : uint8_t { Output, Input, Filter };

  /// Fails unless the shapes agree as the manual demands, and all three are dense with channels
  /// last.
  void check() const;
  void run() const;

  /// The one that is computed from the other two.
  Role result;
  Element element;
  std::array<std::vector<int64_t>, 3> shapes, strides;
  std::vector<int64_t> steps, dilations, padsBefore, padsAfter;
  bool tf32 = false;
  std::array<uint64_t, 3> addresses{};
  uint64_t workspace = 0, workspaceBytes = 0;
};

} // namespace gradc::emulator
