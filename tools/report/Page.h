#pragma once

#include "train/Wording.h"

#include <vector>

namespace gradc::tools {

using Table = std::vector<std::vector<std::string>>;

/// Text for people, in whole lines.
struct Page {
  template <typename... Parts>
  void add(const Parts &...parts) {
    lines.push_back(rt::concat(parts...));
  }
  /// Aligns the columns. The first row is the heading, and a table with no other adds nothing.
  void addTable(const Table &rows);

  std::vector<std::string> lines;
};

} // namespace gradc::tools
