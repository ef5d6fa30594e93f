#include "store/credentials/run_tool.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "base/bytes.h"
#include "base/error.h"
#include "base/file.h"
#include "base/parallel.h"
#include "base/text.h"

namespace headrace::credentials {
namespace {

constexpr double kTimeoutSeconds = 60;
constexpr double kPollSeconds = 0.005;

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (std::string& text : texts) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

/// posix_spawnp would search the live environment's path. Empty if there is no such program.
std::string find_program(const std::string& name, const Environment& environment) {
  if (name.find('/') != std::string::npos) return name;
  for (const std::string& folder : split(environment.get("PATH").value_or("/bin:/usr/bin"), ':')) {
    std::string path = fmt::format("{}/{}", folder, name);
    if (!folder.empty() && access(path.c_str(), X_OK) == 0 &&
        access((path + '/').c_str(), F_OK) != 0)
      return path;
  }
  return {};
}

std::string contents(const FileDescriptor& file) {
  std::string text(64 * kKiB, '\0');
  text.resize(std::max<ssize_t>(pread(file.get(), text.data(), text.size(), 0), 0));
  return text;
}

}  // namespace

ToolResult run_tool(std::vector<std::string> command, const Environment& environment) {
  const std::string program = find_program(command.front(), environment);
  std::vector<std::string> variables = environment.entries();
  // Files in memory, unlike pipes, need no reader and cannot be held open by a grandchild.
  const FileDescriptor output(memfd_create("output", MFD_CLOEXEC));
  const FileDescriptor errors(memfd_create("errors", MFD_CLOEXEC));
  if (!output || !errors) fail_errno(command.front(), "run");

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, errors.get(), STDERR_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  pid_t child = 0;
  const int refusal = posix_spawn(&child, program.c_str(), &actions, &attributes,
                                  pointers_to(command).data(), pointers_to(variables).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (refusal == EAGAIN || refusal == ENOMEM || refusal == EMFILE) {
    errno = refusal;
    fail_errno(command.front(), "run");
  }
  if (refusal != 0) return {kNotInstalled};

  int status = 0;
  const double deadline = monotonic_seconds() + kTimeoutSeconds;
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (monotonic_seconds() > deadline) {
      kill(child, SIGKILL);
      waitpid(child, &status, 0);
      return {1, "", fmt::format("no answer within {} s", kTimeoutSeconds)};
    }
    sleep_for(kPollSeconds, {});
  }
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 1, contents(output), contents(errors)};
}

}  // namespace headrace::credentials
