#pragma once

#include <fnmatch.h>
#include <string>

namespace gradc::importer {

/// A name matches itself too, since names from models have brackets in them.
inline bool matchesPattern(const std::string &name, const std::string &pattern) {
  return name == pattern || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

} // namespace gradc::importer
