#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <thread>

#include "base/error.h"
#include "base/text.h"
#include "cli/commands.h"

namespace headrace::cli {
namespace {

constexpr int kInterrupted = 128 + SIGINT;

/// The first SIGINT, SIGTERM or SIGHUP asks the command to stop and clean up; a second one ends
/// the process at once.
std::stop_token watch_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  const std::stop_source source;
  std::thread([signals, source] {
    int signal = 0;
    sigwait(&signals, &signal);
    source.request_stop();
    sigwait(&signals, &signal);
    _exit(kInterrupted);
  }).detach();
  return source.get_token();
}

/// Every request in flight holds a connection, and the usual soft limit is 1,024.
void raise_open_file_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

/// Were one of the standard streams closed, the next file to be opened would receive its text.
void occupy_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    // Read-only, so that writing still fails.
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

int exit_status(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::kUsage:
    case ErrorKind::kInvalidData:
    case ErrorKind::kNotFound:
      return kBadInput;
    case ErrorKind::kCancelled:
      return kInterrupted;
    default:
      return kFailure;
  }
}

}  // namespace
}  // namespace headrace::cli

int main(int argc, char** argv) {
  using namespace headrace;
  cli::occupy_closed_streams();
  cli::raise_open_file_limit();
  try {
    const int status = cli::dispatch(argc, argv, cli::watch_signals());
    cli::finish_output();
    return status;
  } catch (const std::exception& error) {
    // fmt would throw again if standard error is what failed.
    std::fprintf(stderr, "headrace: %s\n", printable(error.what()).c_str());
    const auto* ours = dynamic_cast<const Error*>(&error);
    return ours != nullptr ? cli::exit_status(ours->kind()) : cli::kFailure;
  }
}
