#include "train/feed/TableLayouts.h"

#include "support/CheckpointFormat.h"
#include "train/data/TensorFile.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace gradc::train {
namespace {

void forEachPart(auto &layout, const auto &visit) {
  visit("data.columns", layout.columnsOf);
  visit("data.label-columns", layout.labelColumns);
  visit("data.ignored-columns", layout.ignoredColumns);
  visit("data.classes", layout.classes);
  visit("data.pictures", layout.pictures);
}

data::TableLayout layoutFrom(const rt::Properties &properties, std::string_view owner) {
  data::TableLayout layout;
  forEachPart(layout, [&](const char *name, auto &part) {
    const auto found = properties.find(name);
    const auto *text =
        found == properties.end() ? nullptr : std::get_if<std::string>(&found->second);
    try {
      if (text != nullptr)
        nlohmann::json::parse(*text).get_to(part);
    } catch (const nlohmann::json::exception &) {
      refuse(owner, " is damaged: its property '", name, "' is not what gradc writes");
    }
  });
  return layout;
}

} // namespace

std::optional<std::string> TableOptions::contradiction() const {
  const auto found = std::ranges::find_first_of(labelColumns, ignoredColumns);
  return found == labelColumns.end() ? std::nullopt : std::optional(*found);
}

data::TableLayout layoutIn(const std::optional<std::string> &checkpoint) {
  if (!checkpoint || !data::isSafetensors(data::mapFile(*checkpoint)))
    return {};
  const rt::Source source(*checkpoint);
  const auto info = rt::decodeMetadata(rt::Safetensors(source).metadata, source);
  return info ? layoutFrom(info->properties, source.name()) : data::TableLayout();
}

data::TableLayout layoutOf(const Trainer &trainer) {
  rt::Properties properties;
  for (const std::string &name : trainer.propertyNames())
    properties[name] = trainer.property(name);
  return layoutFrom(properties, "the checkpoint");
}

data::TableLayout withOptions(data::TableLayout layout, const TableOptions &options) {
  if (!options.labelColumns.empty())
    layout.labelColumns = options.labelColumns;
  if (!options.ignoredColumns.empty())
    layout.ignoredColumns = options.ignoredColumns;
  if (options.decimalMark != 0)
    layout.decimalMark = options.decimalMark;
  return layout;
}

void startFromLayout(data::DataFiles &files, const data::TableLayout &earlier,
                     const TableOptions &options, bool resumes) {
  files.layout = withOptions(earlier, options);
  files.fallback.reset();
  if (!resumes && !describeLayout(earlier).empty())
    files.fallback = withOptions({}, options);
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

} // namespace gradc::train
