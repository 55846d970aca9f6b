// What the writers of the author's formats share.
#pragma once

#include "train/data/TensorFile.h"
#include "train/weights/Authors.h"
#include "train/weights/WriteWeights.h"

namespace gradc::train {

/// Each tensor is made as it is written, so that one is in memory at a time.
class WeightsFile {
public:
  using Maker = std::function<data::Buffer()>;

  void add(const rt::TensorHeader &header, Maker make) {
    tensors[header.name] = {header, std::move(make)};
  }
  /// Adds what `make` gives for a tensor under each of these names, transposed where they say so.
  void addUnder(std::span<const AuthorsName> names, gradc_type type,
                const std::vector<int64_t> &shape, const Maker &make);
  bool has(const std::string &name) const { return tensors.contains(name); }
  void write(const std::string &path) const;

private:
  std::map<std::string, std::pair<rt::TensorHeader, Maker>> tensors;
};

/// A trainer's weights, beside those that it was compiled with.
class Weights {
public:
  Weights(const Trainer &trainer, const Model &model, const WeightsRequest &request);

  /// Without the request's prefix.
  std::string stripped(const std::string &name) const;
  data::Buffer present(const AuthorsTensor &tensor) const;
  data::Buffer first(const AuthorsTensor &tensor) const;
  bool hasChanged(const AuthorsTensor &tensor) const {
    return present(tensor).bytes != first(tensor).bytes;
  }
  const AuthorsTensor &named(const std::string &parameter) const;

  /// Their names are stripped.
  std::vector<AuthorsTensor> tensors;

private:
  const Trainer &trainer;
  std::string prefix;
  data::TensorFile initial;
};

[[noreturn]] void refuseFolded(std::span<const std::string> names, bool mayHelpToGiveBase);

} // namespace gradc::train
