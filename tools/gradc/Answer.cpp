#include "tools/gradc/Answer.h"

#include "compiler/LocatedError.h"
#include "tools/gradc/Console.h"

#include <nlohmann/json.hpp>

namespace gradc::cli {
namespace {

Json describe(const char *severity, const std::string &message, const Culprit &culprit) {
  Json diagnostic{{"severity", severity}, {"message", withoutControls(message, true)}};
  for (const auto &[key, value] : {std::pair("file", culprit.file),
                                   {"node", culprit.node},
                                   {"tensor", culprit.tensor},
                                   {"flag", culprit.flag}})
    if (!value.empty())
      diagnostic[key] = value;
  return diagnostic;
}

void printAnswer(const Json &folder, const Json &diagnostics) {
  const Json answer{{"version", 1}, {"folder", folder}, {"diagnostics", diagnostics}};
  // In ASCII, no character of a name needs an escape that JSON lacks.
  print(answer.dump(2, ' ', true, Json::error_handler_t::replace));
}

} // namespace

void Answer::warn(const std::string &message) {
  if (isJson)
    warnings.push_back(message);
  else
    cli::warn(message);
}

void Answer::finish(const std::optional<std::string> &folder) const {
  Json diagnostics = Json::array();
  for (const std::string &warning : warnings)
    diagnostics.push_back(describe("warning", warning, {}));
  if (isJson)
    printAnswer(folder ? Json(*folder) : Json(), diagnostics);
}

void printFailure(const std::exception &error, const std::string &message) {
  const auto *located = dynamic_cast<const LocatedError *>(&error);
  Culprit culprit = culpritOf(error);
  if (const auto *usage = dynamic_cast<const UsageError *>(&error))
    culprit.flag = usage->flag;
  printAnswer(
      nullptr,
      Json::array({describe("error", located != nullptr ? located->message : message, culprit)}));
}

} // namespace gradc::cli
