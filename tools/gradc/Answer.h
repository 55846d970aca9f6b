#pragma once

#include "tools/gradc/Command.h"

namespace gradc::cli {

/// The warnings and the result of compiling. As JSON they are one object on standard output.
class Answer {
public:
  explicit Answer(bool isJson) : isJson(isJson) {}

  void warn(const std::string &message);
  /// Prints the JSON. Text has been printed on the way.
  void finish(const std::optional<std::string> &folder) const;

  const bool isJson;

private:
  std::vector<std::string> warnings;
};

/// As an answer in JSON.
void printFailure(const std::exception &error, const std::string &message);

} // namespace gradc::cli
