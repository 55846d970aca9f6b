// Commands, their flags, and how they talk to the user.
#pragma once

#include "support/Failure.h"

#include <map>
#include <optional>
#include <vector>

namespace gradc::cli {

using rt::concat;

/// A command line that makes no sense, as opposed to one that is refused.
class UsageError : public std::runtime_error {
public:
  template <typename... Parts>
  explicit UsageError(const Parts &...parts) : std::runtime_error(concat(parts...)) {}
};

template <typename... Parts>
[[noreturn]] void refuse(const Parts &...parts) {
  rt::fail(GRADC_INVALID_ARGUMENT, parts...);
}

struct Flag {
  std::string name;
  std::string value; ///< How help shows the value. Empty for a switch.
  std::string help;
};

struct FlagGroup {
  std::string title;
  std::vector<Flag> flags;
};

/// A parsed command line. Where one value is read, the last one given counts.
struct Arguments {
  bool has(const std::string &flag) const { return values.contains(flag); }
  std::vector<std::string> all(const std::string &flag) const;
  std::optional<std::string> text(const std::string &flag) const;
  std::string required(const std::string &flag) const;
  std::optional<int64_t> integer(const std::string &flag, int64_t min) const;
  /// Finite and not negative.
  std::optional<double> real(const std::string &flag) const;
  /// The position of the value among `names`.
  std::optional<size_t> choice(const std::string &flag,
                               const std::vector<std::string> &names) const;
  /// Fails if one of these flags was given, since it would do nothing.
  void forbid(const FlagGroup &group, std::string_view reason) const;

  std::string operand;
  std::map<std::string, std::vector<std::string>> values;
};

struct Command {
  std::string name;
  std::string operands;
  std::string summary;
  std::string example;
  std::vector<FlagGroup> groups;
  void (*run)(const Arguments &);
};

Command compileCommand();
Command inspectCommand();
Command runCommand();
Command trainCommand();
Command exportCommand();
Command checkCommand();
Command benchCommand();
Command convertCommand();

/// Prints help and returns nothing if the command line asks for that.
std::optional<Arguments> parse(const Command &command, std::span<char *> words);

std::optional<int64_t> parseInteger(std::string_view text);

} // namespace gradc::cli
