#include "train/files/History.h"

#include "train/files/Destinations.h"

#include <nlohmann/json.hpp>

namespace gradc::train {

History::History(std::optional<std::string> metricsFile, std::optional<std::string> plotFile,
                 int64_t stepsKept, const std::optional<Evaluation> &lateEvaluation)
    : metricsPath(std::move(metricsFile)), plotPath(std::move(plotFile)) {
  if (!metricsPath)
    return;
  const std::filesystem::path path = pathOf(*metricsPath);
  std::string ending; // What follows the bytes that stay as they are.
  if (std::filesystem::is_regular_file(path) && !isStream(*metricsPath)) {
    // Steps after the checkpoint are about to run again, and a kill may have left half a line.
    std::ifstream old(path, std::ios::binary);
    size_t keptBytes = 0;
    for (std::string text; stepsKept != 0 && std::getline(old, text);) {
      Json line = Json::parse(text, nullptr, false);
      const bool isStep = line.contains("step") && line["step"].is_number();
      if (isStep ? line["step"] > stepsKept : old.eof() && text.find('}') == std::string::npos)
        break;
      const bool gainsScores = isStep && lateEvaluation && line["step"] == stepsKept;
      if (gainsScores) {
        addScores(line, *lateEvaluation, "eval_");
        text = line.dump();
      }
      // Any other line is someone's edit, and stays.
      if (isStep)
        remember(line);
      if (gainsScores || !ending.empty() || old.eof())
        ending += text + '\n';
      else
        keptBytes += text.size() + 1;
    }
    old.close();
    std::filesystem::resize_file(path, keptBytes);
  }
  metrics.open(path, std::ios::app | std::ios::binary);
  if (!(metrics << ending << std::flush))
    refuse("cannot write '", *metricsPath, "': ", std::generic_category().message(errno));
}

void History::remember(const Json &line) {
  for (const auto &[key, points] :
       {std::pair("loss", &losses), std::pair("eval_loss", &evalLosses)})
    if (plotPath && line.contains(key) && line[key].is_number() &&
        std::isfinite(line[key].get<double>()))
      points->push_back({line["step"], line[key]});
}

void History::add(int64_t step, int64_t epoch, const gradc_result &result,
                  const std::optional<Evaluation> &evaluation) {
  if (!metricsPath && !plotPath)
    return;
  Json line{{"step", step}, {"epoch", epoch}, {"loss", result.loss}, {"lr", result.learning_rate}};
  if (result.gradient_norm != -1)
    line["gradient_norm"] = result.gradient_norm;
  if (result.updated == 0)
    line["skipped"] = true;
  if (evaluation)
    addScores(line, *evaluation, "eval_");
  remember(line);
  if (metricsPath && !(metrics << line.dump() << '\n' << std::flush))
    refuse("cannot write '", *metricsPath, "': ", std::generic_category().message(errno));
}

void History::writePlot() const {
  // Without metrics to read, a run that only evaluates knows less than the plot that is there.
  if (!plotPath || losses.empty())
    return;
  rt::AtomicFile file(*plotPath);
  file.append(plotLosses(losses, evalLosses));
  file.commit();
}

} // namespace gradc::train
