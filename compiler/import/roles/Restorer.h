// Undoes what exporters do to parameters: they merge, copy and repeat them. These edits leave the
// model's results as they are.
#pragma once

#include "compiler/import/edits/ModelEditor.h"
#include "compiler/import/roles/Places.h"

namespace gradc::importer {

class Restorer : public ModelEditor {
public:
  explicit Restorer(Model &model) : ModelEditor(model) {}

  /// Commits, if anything has changed.
  void finish();

  /// Gives some of the uses of a merged tensor one of their own. `all` are all its uses.
  ValueId split(ValueId merged, const std::string &name, llvm::ArrayRef<const Use *> own,
                llvm::ArrayRef<Use> all);

  enum class View : uint8_t { Same, Transposed, Reshaped };
  /// How `copy` can be computed from `kept`, if it has the same values.
  std::optional<View> viewBetween(ValueId kept, ValueId copy) const;
  void join(ValueId kept, ValueId copy, View view);

  /// Puts back the node that repeated the elements of a tensor, which would drift apart in
  /// training. The tensor that has each once takes over its role, under the name `stem` if it is a
  /// slice of axis 0 and `mayBeWhole`, and otherwise as `stem.used`. Returns that, or noValue.
  ValueId unfold(ValueId id, const std::string &stem, bool mayBeWhole);

private:
  int64_t unfoldedElements = 0;
};

} // namespace gradc::importer
