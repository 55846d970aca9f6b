#include "tools/gradc/PictureFlags.h"

#include <filesystem>
#include <sstream>

namespace gradc::cli {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> partsOf(const std::string &text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text + separator);
  for (std::string part; std::getline(stream >> std::ws, part, separator);)
    parts.push_back(part);
  return parts;
}

std::vector<double> numbersOf(const Arguments &arguments, const std::string &flag) {
  std::vector<double> numbers;
  for (const std::string &part :
       arguments.has(flag) ? partsOf(arguments.required(flag), ',') : std::vector<std::string>())
    numbers.push_back(Arguments{.values = {{flag, {part}}}}.real(flag).value_or(0));
  return numbers;
}

/// A model on the hub has it beside the file, or beside the folder `onnx`.
std::string configNear(const fs::path &model) {
  const fs::path folder = model.parent_path();
  for (const fs::path &place :
       {folder, folder.filename() == "onnx" ? folder.parent_path() : folder})
    if (std::error_code missing; fs::is_regular_file(model, missing) &&
                                 fs::exists(place / "preprocessor_config.json", missing))
      return place / "preprocessor_config.json";
  return "";
}

} // namespace

FlagGroup pictureFlags() {
  return {"Pictures",
          {{"preprocessor", "FILE",
            "A preprocessor_config.json, or timm's config.json (default: as the checkpoint "
            "remembers, or the one beside the model)"},
           {"image-size", "N|HxW", "The size of the centre that is cut out (default: the input's)"},
           {"resize", "N", "Resize the shorter side to this first"},
           {"mean", "R,G,B", "Subtract this from values from 0 to 1 (default: ImageNet's)"},
           {"std", "R,G,B", "Then divide by this (default: ImageNet's)"}}};
}

data::PictureOptions pictureOptions(const Arguments &arguments) {
  data::PictureOptions options{.preprocessor = arguments.text("preprocessor").value_or(""),
                               .resize = arguments.integer("resize", 1).value_or(0),
                               .mean = numbersOf(arguments, "mean"),
                               .deviation = numbersOf(arguments, "std"),
                               .nearby = configNear(arguments.operand)};
  if (const auto text = arguments.text("image-size")) {
    const std::vector<std::string> sides = partsOf(*text, 'x');
    options.height = parseInteger(sides.front()).value_or(0);
    options.width = parseInteger(sides.back()).value_or(0);
    if (sides.size() > 2 || options.height < 1 || options.width < 1)
      throw UsageError("--image-size takes a size such as 224 or 240x320, not '", *text, "'");
  }
  return options;
}

std::optional<data::Augmentation> augmentation(const Arguments &arguments) {
  std::optional<data::Augmentation> kinds;
  for (const std::string &text : arguments.all("augment")) {
    for (const std::string &kind : partsOf(text, ',')) {
      if (kind != "flip" && kind != "crop" && kind != "none")
        throw UsageError("--augment takes flip, crop, both with a comma, or none, and not '", kind,
                         "'");
      const data::Augmentation earlier = kinds.value_or(data::Augmentation());
      kinds = {earlier.flips || kind == "flip", earlier.crops || kind == "crop"};
    }
  }
  return kinds;
}

} // namespace gradc::cli
