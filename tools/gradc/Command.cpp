#include "tools/gradc/Command.h"

#include "tools/gradc/Console.h"

#include <cmath>

#define CXXOPTS_NO_REGEX
#include <cxxopts.hpp>

namespace gradc::cli {
namespace {

std::string spelled(const std::string &flag) { return (flag.size() == 1 ? "-" : "--") + flag; }

cxxopts::Options optionsOf(const Command &command) {
  cxxopts::Options options("gradc " + command.name, command.summary + "\n");
  options.custom_help(command.operands + " [FLAGS]").set_width(100);
  for (const FlagGroup &group : command.groups) {
    for (const Flag &flag : group.flags) {
      if (flag.value.empty())
        options.add_options(group.title)(flag.name, flag.help);
      else
        options.add_options(group.title)(flag.name, flag.help, cxxopts::value<std::string>(),
                                         flag.value);
    }
  }
  options.add_options()("h,help", "Print this help");
  return options;
}

} // namespace

UsageError UsageError::about(const std::string &name) const {
  UsageError error = *this;
  error.flag = spelled(name);
  return error;
}

std::vector<std::string> Arguments::all(const std::string &flag) const {
  return has(flag) ? values.at(flag) : std::vector<std::string>();
}

std::optional<std::string> Arguments::text(const std::string &flag) const {
  return has(flag) ? std::optional(values.at(flag).back()) : std::nullopt;
}

std::string Arguments::required(const std::string &flag) const {
  if (!has(flag))
    throw UsageError(spelled(flag), " is required").about(flag);
  return values.at(flag).back();
}

std::optional<int64_t> Arguments::integer(const std::string &flag, int64_t min) const {
  if (!has(flag))
    return std::nullopt;
  const auto value = parseInteger(required(flag));
  if (!value || *value < min)
    throw UsageError(spelled(flag), " takes a whole number from ", min, " up, not '",
                     required(flag), "'")
        .about(flag);
  return value;
}

std::optional<int64_t> Arguments::bytes(const std::string &flag) const {
  if (!has(flag))
    return std::nullopt;
  const std::string text = required(flag);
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
    throw UsageError(spelled(flag), " takes bytes, such as 200000000, 200MB or 1.5GiB, not '", text,
                     "'")
        .about(flag);
  return std::llround(number);
}

std::optional<double> Arguments::real(const std::string &flag) const {
  if (!has(flag))
    return std::nullopt;
  const auto value = parseNumber<double>(required(flag));
  if (!value || !std::isfinite(*value) || *value < 0)
    throw UsageError(spelled(flag), " takes a number from 0 up, not '", required(flag), "'")
        .about(flag);
  return value;
}

std::optional<size_t> Arguments::choice(const std::string &flag,
                                        const std::vector<std::string> &names) const {
  if (!has(flag))
    return std::nullopt;
  const auto found = std::ranges::find(names, required(flag));
  if (found == names.end())
    throw UsageError(spelled(flag), " takes one of ", join(names), ", not '", required(flag), "'")
        .about(flag);
  return found - names.begin();
}

void Arguments::forbid(const FlagGroup &group, std::string_view reason) const {
  for (const Flag &flag : group.flags)
    if (has(flag.name))
      throw UsageError(spelled(flag.name), " ", reason).about(flag.name);
}

std::optional<Arguments> parse(const Command &command, std::span<char *> words) {
  cxxopts::Options options = optionsOf(command);
  cxxopts::ParseResult parsed;
  try {
    parsed = options.parse(static_cast<int>(words.size()), words.data());
  } catch (const cxxopts::exceptions::parsing &error) {
    throw UsageError(error.what());
  }
  if (parsed.count("help") != 0) {
    std::vector<std::string> titles; // Left to itself, cxxopts sorts them.
    for (const FlagGroup &group : command.groups)
      if (std::ranges::find(titles, group.title) == titles.end())
        titles.push_back(group.title);
    print(options.help(titles), "\nExample:\n  ", command.example);
    return std::nullopt;
  }

  const std::vector<std::string> &operands = parsed.unmatched();
  if (operands.empty())
    throw UsageError("expected ", command.operands);
  if (operands.size() > 1)
    throw UsageError("unexpected argument '", operands[1], "'");
  Arguments arguments{.operand = operands.front()};
  // cxxopts reports only long names here, and -o is the one flag that has none.
  for (const cxxopts::KeyValue &given : parsed.arguments())
    arguments.values[given.key().empty() ? "o" : given.key()].push_back(given.value());
  for (const FlagGroup &group : command.groups)
    for (const Flag &flag : group.flags)
      if (flag.value.empty() && arguments.has(flag.name) && !parsed[flag.name].as<bool>())
        arguments.values.erase(flag.name);
  return arguments;
}

Flag nameFlag() { return {"name", "NAME", "Which model, if the folder has several"}; }

FlagGroup folderFlags() {
  return {
      "",
      {nameFlag(),
       {"threads", "N", "How many threads to use (default: all processors)"},
       {"device", "N",
        "Which GPU, for a folder compiled for CUDA (default: 0, or under mpirun the local rank)"},
       {"tf32", "", "Let the GPU round the operands of float32 products to TF32"}}};
}

gradc_options trainerOptions(const Arguments &arguments) {
  const auto number = [&](const std::string &flag, int64_t min) {
    return static_cast<int>(std::min<int64_t>(arguments.integer(flag, min).value_or(0), INT32_MAX));
  };
  return {.threads = number("threads", 1),
          .device = number("device", 0),
          .allow_tf32 = static_cast<int>(arguments.has("tf32"))};
}

} // namespace gradc::cli
