#include "tools/gradc/LanguageFlags.h"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace gradc::cli {
namespace {

/// The runtime takes no more.
constexpr int64_t maxThreads = 1024;

FlagGroup adapterSettings() {
  return {"",
          {{"lora-rank", "R", "The rank of the adapters (default: 8)"},
           {"lora-alpha", "A", "Scale their results by A / R (default: R)"}}};
}

FlagGroup budgetSettings() {
  return {"", {{"budget-threads", "N", "Leave room for this many (default: all processors)"}}};
}

FlagGroup joined(FlagGroup group, std::vector<Flag> flags, const FlagGroup &settings) {
  flags.insert(flags.end(), settings.flags.begin(), settings.flags.end());
  group.flags.insert(group.flags.end(), flags.begin(), flags.end());
  return group;
}

/// Such as 250000, 250k, 0.25MB or 244KiB.
int64_t parseBytes(const std::string &text) {
  double number = -1;
  const char *end = text.data() + text.size();
  std::string unit(std::from_chars(text.data(), end, number).ptr, end);
  std::erase(unit, ' ');
  std::ranges::transform(unit, unit.begin(), [](unsigned char c) { return std::tolower(c); });
  if (const size_t power = std::string_view("kmgt").find(unit[0]); power != std::string::npos) {
    const bool isBinary = unit[1] == 'i';
    number *= std::pow(isBinary ? 1024 : 1000, power + 1);
    unit.erase(0, isBinary ? 2 : 1);
  }
  if (!(number >= 0 && number < 0x1p62) || !(unit.empty() || unit == "b"))
    throw UsageError("--workspace-budget takes bytes, such as 200000000, 200MB or 1.5GiB, not '",
                     text, "'");
  return std::llround(number);
}

} // namespace

FlagGroup withAdapterFlags(FlagGroup group) {
  return joined(
      std::move(group),
      {{"empty", "GLOB", "Fix the inputs that match, such as a key-value cache, as empty"},
       {"lora", "GLOB", "Add adapters to the linear layers that match, and train those"}},
      adapterSettings());
}

FlagGroup withBudgetFlags(FlagGroup group) {
  return joined(
      std::move(group),
      {{"precision", "f32|bf16", "Of products and saved activations (default: f32)"},
       {"workspace-budget", "BYTES", "Recompute activations to fit a step into, say, 200MB"}},
      budgetSettings());
}

CompileOptions withLanguageOptions(const Arguments &arguments, CompileOptions options) {
  ImportOptions &import = options.import;
  import.emptyInputs = arguments.all("empty");
  import.derivePositions =
      std::ranges::any_of(options.training.losses,
                          [](const std::string &loss) { return loss.starts_with("causal-lm"); });

  if (!arguments.has("lora"))
    arguments.forbid(adapterSettings(), "needs --lora");
  import.lora.patterns = arguments.all("lora");
  import.lora.rank = arguments.integer("lora-rank", 1).value_or(import.lora.rank);
  import.lora.alpha = arguments.real("lora-alpha");

  options.bfloat16 = arguments.choice("precision", {"f32", "bf16"}) == 1U;

  if (const auto budget = arguments.text("workspace-budget"))
    options.training.workspaceBudget = parseBytes(*budget);
  else
    arguments.forbid(budgetSettings(), "needs --workspace-budget");
  const std::string threads = arguments.has("budget-threads") ? "budget-threads" : "threads";
  options.training.budgetThreads = std::min(arguments.integer(threads, 1).value_or(0), maxThreads);
  return options;
}

} // namespace gradc::cli
