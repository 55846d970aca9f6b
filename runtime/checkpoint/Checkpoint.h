#pragma once

#include "runtime/trainer/State.h"
#include "support/Safetensors.h"

namespace gradc::rt {

/// A checkpoint of a state, whose size is known before it is written.
class CheckpointWriter {
public:
  CheckpointWriter(const State &state, unsigned flags);

  size_t size() const;
  void write(Sink &sink) const;

private:
  void add(std::string name, const StoredTensor &stored, bool mustBeFinite);

  std::vector<TensorHeader> headers;
  std::map<std::string, StoredTensor> tensors;
  Metadata metadata;
};

/// Checks all of the file before it changes anything.
void loadCheckpoint(State &state, const std::shared_ptr<const Source> &source, unsigned flags);

} // namespace gradc::rt
