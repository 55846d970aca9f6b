#include "compiler/import/roles/Marks.h"

#include "compiler/import/read/Proto.h"
#include "dialects/Error.h"

using namespace mlir;

namespace gradc::importer {
namespace {

constexpr StringLiteral trainingKey = "gradc.training";
constexpr StringLiteral paddingKey = "gradc.padding_idx";
constexpr std::pair<StringLiteral, bool Marks::*> switches[] = {
    {"gradc.stop_gradient", &Marks::stopsGradient},
    {"gradc.scale_grad_by_freq", &Marks::scalesByFrequency},
    {"gradc.sparse", &Marks::isSparse},
    {"gradc.one_bias", &Marks::hasOneBias}};

std::optional<int64_t> numberAt(const onnx::NodeProto &node, StringRef key, int64_t largest) {
  StringRef text = metadataOf(node, key);
  int64_t number = 0;
  if (text.empty())
    return std::nullopt;
  if (text.getAsInteger(10, number) || number < 0 || number > largest)
    throw Error(llvm::formatv("node '{0}': its metadata '{1}' is not a number from 0 to {2}; "
                              "export the model again",
                              node.name(), key, largest));
  return number;
}

} // namespace

Marks readMarks(const onnx::NodeProto &node) {
  Marks marks{.paddingRow = numberAt(node, paddingKey, INT64_MAX)};
  if (std::optional<int64_t> trains = numberAt(node, trainingKey, 1))
    marks.trains = *trains == 1;
  for (auto [key, field] : switches)
    marks.*field = numberAt(node, key, 1) == 1;
  return marks;
}

void writeMarks(const Marks &marks, onnx::NodeProto &node) {
  auto write = [&](StringRef key, int64_t number) {
    if (metadataOf(node, key).empty())
      addMetadata(node, key, std::to_string(number));
  };
  if (marks.trains)
    write(trainingKey, *marks.trains ? 1 : 0);
  if (marks.paddingRow)
    write(paddingKey, *marks.paddingRow);
  for (auto [key, field] : switches)
    if (marks.*field)
      write(key, 1);
}

} // namespace gradc::importer
