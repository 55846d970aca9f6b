#pragma once

#include "dialects/Error.h"

#include <string>

namespace gradc {

/// What an error is about, for programs that show or handle it. Empty fields are not known.
struct Culprit {
  std::string file;
  std::string node;
  std::string tensor;
  std::string flag;
};

/// Its text is `message`, after the name of any file.
class LocatedError : public Error {
public:
  LocatedError(const Culprit &culprit, const std::string &message)
      : Error(culprit.file.empty() ? message : culprit.file + ": " + message), culprit(culprit),
        message(message) {}

  Culprit culprit;
  std::string message;
};

inline Culprit culpritOf(const std::exception &error) {
  const auto *located = dynamic_cast<const LocatedError *>(&error);
  return located == nullptr ? Culprit() : located->culprit;
}

} // namespace gradc
