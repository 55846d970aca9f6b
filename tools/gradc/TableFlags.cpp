#include "tools/gradc/TableFlags.h"

#include "runtime/checkpoint/CheckpointFormat.h"
#include "train/data/TensorFile.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace gradc::cli {
namespace {

void forEachPart(auto &layout, const auto &visit) {
  visit("data.columns", layout.columnsOf);
  visit("data.label-columns", layout.labelColumns);
  visit("data.ignored-columns", layout.ignoredColumns);
  visit("data.classes", layout.classes);
}

} // namespace

FlagGroup tableFlags() {
  return {"CSV files",
          {{"label-column", "NAME",
            "Holds the labels: numbers, or names of classes. May be repeated for several targets"},
           {"ignore-column", "NAME", "Feeds nothing. May be repeated"},
           {"decimal", "point|comma", "The decimal mark, where a file leaves it open"}}};
}

data::TableLayout layoutIn(const std::optional<std::string> &checkpoint) {
  data::TableLayout layout;
  if (!checkpoint || !data::isSafetensors(data::mapFile(*checkpoint)))
    return layout;
  const rt::Source source(*checkpoint);
  const auto info =
      rt::decodeMetadata(rt::Safetensors(source).metadata, source).value_or(rt::CheckpointInfo());
  forEachPart(layout, [&](const char *name, auto &part) {
    const auto found = info.properties.find(name);
    const auto *text =
        found == info.properties.end() ? nullptr : std::get_if<std::string>(&found->second);
    try {
      if (text != nullptr)
        nlohmann::json::parse(*text).get_to(part);
    } catch (const nlohmann::json::exception &) {
      refuse(source.name(), " is damaged: its property '", name, "' is not a list of names");
    }
  });
  return layout;
}

data::TableLayout withFlags(data::TableLayout layout, const Arguments &arguments) {
  if (arguments.has("label-column"))
    layout.labelColumns = arguments.all("label-column");
  if (arguments.has("ignore-column"))
    layout.ignoredColumns = arguments.all("ignore-column");
  for (const std::string &name : arguments.all("label-column"))
    if (std::ranges::count(arguments.all("ignore-column"), name) != 0)
      throw UsageError("give '", name, "' to --label-column or --ignore-column, not both");
  if (const auto mark = arguments.choice("decimal", {"point", "comma"}))
    layout.decimalMark = *mark == 0 ? '.' : ',';
  return layout;
}

void adoptLayout(data::DataFiles &files, const Json &model, data::DataFiles::Purpose purpose) {
  data::TableLayout &layout = files.layout;
  if (model.contains("table") && layout.columnsOf.empty()) {
    if (purpose == data::DataFiles::Purpose::Training && !files.fallback)
      files.fallback = layout;
    forEachPart(layout, [&](const char *name, auto &part) {
      try {
        if (part.empty() && model.at("table").contains(name))
          nlohmann::json::parse(model.at("table").at(name).get<std::string>()).get_to(part);
      } catch (const nlohmann::json::exception &) {
        refuse("the model's metadata 'gradc.", name, "' is not a list of names: remove it");
      }
    });
  }
  const Json classes = model.value("classes", Json::array());
  if (layout.classes.empty() && !classes.empty() && classes.front().is_string())
    classes.get_to(layout.classes);
}

std::map<std::string, std::string> describeLayout(const data::TableLayout &layout) {
  std::map<std::string, std::string> parts;
  forEachPart(layout, [&](const char *name, const auto &part) {
    if (!part.empty())
      parts[name] =
          nlohmann::json(part).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  });
  return parts;
}

void remember(Trainer &trainer, const data::TableLayout &layout) {
  // A checkpoint that the run started from may have brought parts that no longer hold.
  const std::vector<std::string> present = trainer.propertyNames();
  forEachPart(layout, [&](const char *name, const auto &part) {
    if (part.empty() && std::ranges::find(present, name) != present.end())
      trainer.setProperty(name, nlohmann::json(part).dump());
  });
  for (const auto &[name, text] : describeLayout(layout))
    trainer.setProperty(name, text);
}

} // namespace gradc::cli
