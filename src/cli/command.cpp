#include "cli/command.h"

#include <unistd.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "base/version.h"
#include "cli/commands.h"

namespace headrace::cli {
namespace {

/// Names the first argument that the chosen command did not understand, with a suggestion.
void refuse_leftovers(const CLI::App& app) {
  for (const CLI::App* chosen : app.get_subcommands()) refuse_leftovers(*chosen);
  const std::vector<std::string> leftovers = app.remaining();
  if (leftovers.empty()) return;
  const std::string word = split(leftovers.front(), '=').front();
  std::vector<std::string> known;
  if (word.starts_with('-')) {
    for (const CLI::Option* option : app.get_options()) {
      if (option->nonpositional()) known.push_back(option->get_name());
    }
  } else {
    for (const CLI::App* command : app.get_subcommands({})) {
      if (!command->get_group().empty()) known.push_back(command->get_name());
    }
  }
  fail(ErrorKind::kUsage, "unexpected argument '{}'; {}", word,
       known.empty() ? "see --help" : suggestion(word, known));
}

}  // namespace

void finish_output() {
  // A network file system reports a failed write when any descriptor of the file is closed.
  if (std::fflush(stdout) != 0 || close(dup(STDOUT_FILENO)) != 0) {
    fail(ErrorKind::kUnavailable, "standard output: cannot write: {}",
         std::generic_category().message(errno));
  }
  if (std::ferror(stdout) != 0) fail(ErrorKind::kUnavailable, "standard output: a write failed");
}

Command Command::subcommand(const std::string& name, const std::string& summary,
                            const std::string& example) {
  CLI::App* command = app_->add_subcommand(name, summary);
  command->footer("Example:\n  " + example);
  return {*command, *chosen_};
}

Command Command::hidden_subcommand(const std::string& name) {
  return {*app_->add_subcommand(name)->group(""), *chosen_};
}

void Command::group(const std::string& heading) { app_->option_defaults()->group(heading); }

void Command::option(const std::string& name, const std::string& value_name,
                     const std::string& help, std::function<void(const std::string&)> receive) {
  const auto receive_all = [name, receive = std::move(receive)](const CLI::results_t& values) {
    for (const std::string& value : values) with_context(name, [&] { receive(value); });
    return true;
  };
  CLI::Option* option = app_->add_option(name, receive_all, help)->type_name(value_name);
  if (name.starts_with('-')) option->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

void Command::option(const std::string& name, const std::string& value_name,
                     const std::string& help, std::string& value) {
  option(name, value_name, help, [&value](const std::string& text) { value = text; });
}

void Command::option(const std::string& name, const std::string& help, int& value, int min,
                     int max) {
  option(name, "N", help, [&value, min, max](const std::string& text) {
    const int64_t number = parse_integer(text);
    if (number < min || number > max) {
      fail(ErrorKind::kUsage, "{} is out of range; use {} to {}", number, min, max);
    }
    value = static_cast<int>(number);
  });
}

void Command::required(const std::string& name, const std::string& help, std::string& value) {
  app_->add_option(name, value, help)->required()->type_name("");
}

void Command::flag(const std::string& name, const std::string& help, bool& value) {
  app_->add_flag(name, value, help);
}

void Command::pairs(const std::string& name, const std::string& help, StorageOptions& values) {
  option(name, "KEY=VALUE", help, [&values](const std::string& text) {
    const size_t equals = text.find('=');
    // The text is not shown, since it may be a secret.
    if (equals == std::string::npos) fail(ErrorKind::kUsage, "the value must be KEY=VALUE");
    values[std::string(trim(text.substr(0, equals)))] = text.substr(equals + 1);
  });
}

void Command::action(Action action) {
  app_->callback([chosen = chosen_, action = std::move(action)] { *chosen = action; });
}

int dispatch(int argc, char** argv, const std::stop_token& stop) {
  CLI::App app("Measure how fast weights, checkpoints and images load from object storage.",
               "headrace");
  app.set_version_flag("--version", std::string("headrace ") + version());
  app.allow_extras()->require_subcommand(0, 1)->get_formatter()->column_width(34);
  Action chosen;
  Command program(app, chosen);
  add_commands(program);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kSuccess : kBadInput;
  }
  refuse_leftovers(app);
  if (chosen) return chosen(stop);
  fmt::print(stderr, "{}", app.help());
  return kBadInput;
}

}  // namespace headrace::cli
