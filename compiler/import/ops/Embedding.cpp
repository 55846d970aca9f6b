// Embeddings as ATen nodes, which say more than a Gather can.
#include "compiler/import/translate/Registry.h"
#include "dialects/graph/FusedBuilder.h"

#include <llvm/Support/JSON.h>

using namespace mlir;

namespace gradc::importer {
namespace {

Results aten(Node &n) {
  StringRef name = n.text(n.has("operator") ? "operator" : "name");
  expect(name == "embedding" || name == "aten::embedding",
         "the ATen operator " + quote(name) + " is not supported");
  StringRef text = n.text("custom_attributes_json", "{}");
  expect(text.size() <= 1024, "custom_attributes_json is too long");
  auto options = llvm::expectedToOptional(llvm::json::parse(text));
  expect(options && options->getAsObject(), "custom_attributes_json is not a JSON object");
  auto option = [&](size_t input, StringRef key, int64_t fallback) {
    if (n.hasInput(input))
      return n.knownInteger(input);
    const llvm::json::Object &object = *options->getAsObject();
    std::optional<bool> flag = object.getBoolean(key);
    return flag ? int64_t{*flag} : object.getInteger(key).value_or(fallback);
  };

  Tensor table = n.floatInput(0, 2, 2);
  Tensor indices = n.checkedIndices(n.indexInput(1), table.extent(0), 1, /*mayBeNegative=*/false);
  return embedding(table, indices,
                   {option(2, "padding_idx", -1), option(3, "scale_grad_by_freq", 0) != 0,
                    option(4, "sparse", 0) != 0});
}

} // namespace

OpRows embeddingOps() {
  return {{"ATen", 1, 5, aten, "org.pytorch.aten"}, {"ATenOp", 1, 5, aten, microsoft}};
}

} // namespace gradc::importer
