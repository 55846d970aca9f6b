// Decides which frozen weights of a file are read in place.
#pragma once

#include "runtime/trainer/State.h"
#include "support/Safetensors.h"

namespace gradc::rt {

class Mapper {
public:
  Mapper(const State &state, std::shared_ptr<const Source> source, const Safetensors &file);

  /// Where a parameter is to lie once `tensor`, which has its shape, is loaded into it. That may be
  /// where it lies now, if it has that value. Nothing if it needs a copy.
  std::optional<Mapping> place(size_t index, const FileTensor &tensor);

  /// Fails unless a mapped parameter gets the value that it was compiled with.
  void requireInitial(size_t index, const FileTensor &tensor);

private:
  uint64_t digestOf(const FileTensor &tensor);
  std::optional<Mapping> inThisFile(size_t index, const FileTensor &tensor);

  const State &state;
  std::shared_ptr<const Source> source;
  const Safetensors &file;
  /// Null where the file's tensors are to be copied.
  std::shared_ptr<const WeightFile> mapped;
  std::map<const FileTensor *, uint64_t> digests;
};

} // namespace gradc::rt
