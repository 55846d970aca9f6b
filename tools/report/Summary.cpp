#include "tools/report/Summary.h"

#include <nlohmann/json.hpp>

namespace gradc::tools {
namespace {

/// Such as `x float32 [batch, 4]`.
std::string describeTensor(const Json &tensor) {
  std::vector<std::string> extents;
  for (const Json &extent : tensor.at("shape"))
    extents.push_back(extent.is_string() ? extent.get<std::string>() : extent.dump());
  return concat(tensor.at("name").get<std::string>(), " ", tensor.at("type").get<std::string>(),
                " [", join(extents), "]");
}

void addList(Page &page, std::string_view title, const Json &items, const auto &describeItem) {
  constexpr size_t longest = 8;
  std::vector<std::string> parts;
  for (size_t i = 0; i < std::min(items.size(), longest); ++i)
    parts.push_back(describeItem(items[i]));
  if (!parts.empty())
    page.add(title, ": ", join(parts),
             items.size() > longest ? concat(" and ", items.size() - longest, " more") : "");
}

void addParameters(Page &page, const CompiledFolder &folder) {
  struct Count {
    int64_t tensors = 0;
    int64_t values = 0;
    std::string text() const {
      return counted(tensors, "tensor") + ", " + counted(values, "value");
    }
  } trainable, frozen, quantized;
  if (const std::string why = folder.whyWhole(); !why.empty())
    page.add("samples: ", why);
  Json fresh = Json::array();
  for (const Json &parameter : folder.manifest().at("parameters")) {
    const bool isCodes = parameter.at("reason") == "quantized by --quantize";
    Count &count = parameter.at("trainable") ? trainable : (isCodes ? quantized : frozen);
    ++count.tensors;
    count.values +=
        static_cast<int64_t>(rt::elementCount(parameter.at("shape").get<std::vector<int64_t>>()));
    if (const Json &reason = parameter.at("reason");
        reason == "added by --classes" || reason == "added by --head")
      fresh.push_back(parameter);
  }
  addList(page, "new layer", fresh, describeTensor);
  page.add("trainable: ", trainable.text(), "; frozen: ", frozen.text());
  if (quantized.tensors != 0)
    page.add("quantized to ", folder.manifest().at("options").value("--quantize", ""), ": ",
             counted(quantized.tensors, "more frozen tensor"), " in ",
             byteSize(static_cast<double>(quantized.values)));
}

} // namespace

Page describeParameters(const CompiledFolder &folder) {
  Page page;
  addParameters(page, folder);
  return page;
}

Page describeTrainingSetup(const CompiledFolder &folder, const gradc_memory &memory) {
  Page page;
  const Json &manifest = folder.manifest();
  addList(page, "inputs", manifest.at("inputs"), describeTensor);
  addList(page, "outputs", manifest.at("outputs"), describeTensor);
  addList(page, "dimensions", manifest.at("dimensions"), [](const Json &dimension) {
    return concat(dimension.at("name").get<std::string>(), "=", dimension.at("min").dump(), "..",
                  dimension.at("max").dump());
  });
  page.add("loss: ", join(folder.losses()),
           "; optimizer: ", manifest.at("optimizer").get<std::string>());
  addParameters(page, folder);
  const auto size = [](size_t bytes) { return byteSize(static_cast<double>(bytes)); };
  const size_t most =
      manifest.value("memory_budget", Json::object()).value("bytes", memory.total_bytes);
  page.add("memory: up to ", size(most), ", with parameters ", size(memory.parameter_bytes),
           ", gradients ", size(memory.gradient_bytes), ", optimizer ",
           size(memory.optimizer_bytes), ", workspace ", size(memory.workspace_bytes));
  if (folder.evaluatesLossOnly() && folder.soleLoss())
    page.add("evaluations give no accuracy, since the memory budget has no room for the outputs");
  return page;
}

} // namespace gradc::tools
