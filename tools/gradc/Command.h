// Commands, their flags, and how they talk to the user.
#pragma once

#include "tools/folder/CompiledFolder.h"

#include <map>
#include <optional>
#include <vector>

namespace gradc::cli {

using namespace tools;

/// A command line that makes no sense, as opposed to one that is refused.
class UsageError : public std::runtime_error {
public:
  template <typename... Parts>
  explicit UsageError(const Parts &...parts) : std::runtime_error(concat(parts...)) {}

  /// Says which flag is at fault, by its name in a Flag.
  UsageError about(const std::string &name) const;

  std::string flag; ///< With its dashes. Empty if no one flag is.
};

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
  /// Such as 250000, 250k, 0.25MB or 244KiB.
  std::optional<int64_t> bytes(const std::string &flag) const;
  /// Finite and not negative.
  std::optional<double> real(const std::string &flag) const;
  /// The position of the value among `names`.
  std::optional<size_t> choice(const std::string &flag,
                               const std::vector<std::string> &names) const;
  /// What `parse` makes of each value. Its usage errors are about the flag.
  template <typename Parse>
  auto each(const std::string &flag, Parse parse) const {
    std::vector<std::invoke_result_t<Parse, std::string>> parsed;
    try {
      for (const std::string &value : all(flag))
        parsed.push_back(parse(value));
    } catch (const UsageError &error) {
      throw error.about(flag);
    }
    return parsed;
  }
  /// The same for the last value.
  template <typename Parse>
  auto last(const std::string &flag, Parse parse) const try {
    return has(flag) ? std::optional(parse(required(flag))) : std::nullopt;
  } catch (const UsageError &error) {
    throw error.about(flag);
  }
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
  /// With --json, its errors go into an Answer too.
  bool answers = false;
};

Command compileCommand();
Command cachedCommand();
Command inspectCommand();
Command runCommand();
Command trainCommand();
Command evalCommand();
Command exportCommand();
Command checkCommand();
Command benchCommand();
Command convertCommand();

/// Prints help and returns nothing if the command line asks for that.
std::optional<Arguments> parse(const Command &command, std::span<char *> words);

Flag nameFlag();
/// The flags of every command that runs a compiled folder.
FlagGroup folderFlags();
gradc_options trainerOptions(const Arguments &arguments);

} // namespace gradc::cli
