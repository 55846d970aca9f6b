#include "compiler/import/roles/Pattern.h"
#include "compiler/import/roles/Roles.h"

using namespace mlir;

namespace gradc::importer {
namespace {

std::string listed(ArrayRef<std::string> names) {
  constexpr size_t maxListed = 12;
  std::string text = llvm::join(
      llvm::map_range(names.take_front(maxListed), [](StringRef name) { return quote(name); }),
      ", ");
  return names.size() <= maxListed ? text
                                   : llvm::formatv("{0} and {1} more, which `gradc inspect` lists",
                                                   text, names.size() - maxListed);
}

} // namespace

void refuseStaleBuffers(const Model &model, const ImportOptions &options) {
  for (const std::string &name : model.doubts.staleBuffers)
    if (llvm::none_of(options.freeze, [&](const auto &it) { return matchesPattern(name, it); }))
      throw Error(llvm::formatv(
          "the module updates its buffer '{0}' as it trains, and the exporter has dropped "
          "that; export the module in eval() mode, or give --freeze {0} to keep the buffer as it "
          "is",
          name));
}

std::string describeDoubts(const Model &model, const std::set<ValueId> &doubtful,
                           ArrayRef<std::string> lost) {
  std::vector<std::string> trained;
  std::vector<std::string> fixed;
  std::vector<std::string> computed;
  for (ValueId id : doubtful) {
    const TensorRole &role = model.values[id].role;
    (role.kind != Role::Parameter ? fixed : (role.layout == Layout::Computed ? computed : trained))
        .push_back(model.values[id].name);
  }
  SmallVector<std::string> sentences;
  auto say = [&](ArrayRef<std::string> names, const char *format) {
    if (!names.empty())
      sentences.push_back(llvm::formatv(format, listed(names)));
  };
  say(trained, "These train, and may be buffers: {0} (--freeze NAME fixes one).");
  say(fixed, "These stay fixed, and may be parameters: {0} (--train '*' --train NAME trains one).");
  say(computed, "The exporter computed these from other tensors, such as a norm's, and they train "
                "in place of those: {0}.");
  say(lost, "The file lists these parameters but no longer holds them as they were, so they train "
            "in another form or not at all, if the model uses them: {0}.");
  say(model.doubts.layersWithoutBias,
      "These layers have no bias, and the exporter drops one that is still zero: {0} (if they had "
      "one, start it above zero or train a step before you export).");
  say(model.doubts.randomNodes,
      "These nodes stay random in evaluation and in the export, since the "
      "file does not show that only training has them: {0}.");
  constexpr size_t maxTies = 12;
  for (const auto &[kept, copy] : ArrayRef(model.doubts.possibleTies).take_front(maxTies))
    sentences.push_back(llvm::formatv("'{1}' has the values of '{0}', and the two train apart: "
                                      "give --tie {0}={1} if they were one weight.",
                                      kept, copy));
  if (sentences.empty())
    return "";
  if (model.fromPyTorch())
    sentences.emplace_back("An export by gradc.torch.export leaves no such doubt.");
  return "the file does not show all of the model that its author wrote. " +
         llvm::join(sentences, " ");
}

} // namespace gradc::importer
