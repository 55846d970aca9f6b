#include "tools/gradc/TableFlags.h"

namespace gradc::cli {

FlagGroup tableFlags() {
  return {"CSV files",
          {{"label-column", "NAME",
            "Holds the labels: numbers, or names of classes. May be repeated for several targets"},
           {"ignore-column", "NAME", "Feeds nothing. May be repeated"},
           {"decimal", "point|comma", "The decimal mark, where a file leaves it open"}}};
}

TableOptions tableOptions(const Arguments &arguments) {
  TableOptions options{arguments.all("label-column"), arguments.all("ignore-column")};
  if (const auto name = options.contradiction())
    throw UsageError("give '", *name, "' to --label-column or --ignore-column, not both");
  if (const auto mark = arguments.choice("decimal", {"point", "comma"}))
    options.decimalMark = *mark == 0 ? '.' : ',';
  return options;
}

void forbid(const TableOptions &options, std::string_view reason) {
  for (const auto &[flag, isGiven] : {std::pair("--label-column ", !options.labelColumns.empty()),
                                      {"--ignore-column ", !options.ignoredColumns.empty()},
                                      {"--decimal ", options.decimalMark != 0}})
    if (isGiven)
      throw UsageError(flag, reason);
}

} // namespace gradc::cli
