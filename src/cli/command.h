#pragma once

#include <functional>
#include <stop_token>
#include <string>
#include <vector>

#include "store/store.h"

namespace CLI {
class App;
}

namespace headrace::cli {

inline constexpr int kSuccess = 0;
inline constexpr int kFailure = 1;
inline constexpr int kBadInput = 2;

/// Throws unless all that was printed to standard output so far has been written.
void finish_output();

/// Runs a command and returns its exit status. `stop` is requested by Ctrl-C or SIGTERM.
using Action = std::function<int(std::stop_token stop)>;

/// Declares one command's arguments. CLI11 stays behind this class because it adds several seconds
/// of compilation to each file that includes it. A name without dashes is positional.
class Command {
 public:
  Command(CLI::App& app, Action& chosen) : app_(&app), chosen_(&chosen) {}

  Command subcommand(const std::string& name, const std::string& summary,
                     const std::string& example);
  /// A command for Headrace's own use, left out of the help.
  Command hidden_subcommand(const std::string& name);

  /// The heading in `--help` of the options that follow.
  void group(const std::string& heading);

  /// `receive` is called for each value given; an Error from it is reported against the option.
  void option(const std::string& name, const std::string& value_name, const std::string& help,
              std::function<void(const std::string&)> receive);
  void option(const std::string& name, const std::string& value_name, const std::string& help,
              std::string& value);
  void option(const std::string& name, const std::string& help, int& value, int min, int max);
  void required(const std::string& name, const std::string& help, std::string& value);
  void flag(const std::string& name, const std::string& help, bool& value);
  /// A repeatable KEY=VALUE option.
  void pairs(const std::string& name, const std::string& help, StorageOptions& values);

  void action(Action action);

 private:
  CLI::App* app_;
  Action* chosen_;
};

inline void add_variant(Command& command, std::string& variant) {
  command.option("--variant", "NAME",
                 "Choose a folder's weights, as fp16 for model.fp16.safetensors", variant);
}

}  // namespace headrace::cli
