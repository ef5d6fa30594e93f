#include "bench/support/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <filesystem>

#include "base/bytes.h"
#include "base/error.h"
#include "base/parallel.h"
#include "base/text.h"
#include "base/units.h"
#include "bench/support/json.h"
#include "bench/support/usage.h"

namespace headrace::bench {
namespace {

constexpr int kPollMilliseconds = 50;
constexpr size_t kMaxLineBytes = kGiB;
constexpr double kGraceSeconds = 0.6;
/// Time enough for a dead process to be seen as such after its neighbours have noticed.
constexpr double kSettleSeconds = 0.1;

std::vector<std::string> changed_environment(EnvironmentChanges variables) {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (const char* equals = std::strchr(*entry, '=')) {
      variables.insert({std::string(*entry, equals - *entry), equals + 1});
    }
  }
  std::vector<std::string> entries;
  for (const auto& [name, value] : variables) {
    if (!value.empty()) entries.push_back(name + '=' + value);
  }
  return entries;
}

std::vector<char*> pointers_to(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

/// Runs between fork and exec, so it allocates nothing. A failure's errno is written to `report`.
[[noreturn]] void become(char** arguments, char** environment, int socket, int log, int report) {
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  setsid();
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(socket, STDIN_FILENO);
  dup2(socket, STDOUT_FILENO);
  dup2(log, STDERR_FILENO);
  execvpe(arguments[0], arguments, environment);
  const int code = errno;
  _exit(write(report, &code, sizeof code) > 0 ? 127 : 126);
}

}  // namespace

Process::Process(std::string name, const std::vector<std::string>& command,
                 const EnvironmentChanges& environment)
    : name_(std::move(name)), log_(memfd_create("worker-log", MFD_CLOEXEC)) {
  std::array<int, 2> sockets{};
  std::array<int, 2> report{};
  if (!log_ || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data()) != 0 ||
      pipe2(report.data(), O_CLOEXEC) != 0) {
    fail_errno(name_, "start");
  }
  socket_ = FileDescriptor(sockets[0]);
  const FileDescriptor child_socket(sockets[1]);
  const FileDescriptor report_in(report[0]);
  FileDescriptor report_out(report[1]);

  const std::vector<std::string> variables = changed_environment(environment);
  std::vector<char*> arguments = pointers_to(command);
  std::vector<char*> variable_pointers = pointers_to(variables);
  pid_ = fork();
  if (pid_ < 0) fail_errno(name_, "start");
  if (pid_ == 0) {
    become(arguments.data(), variable_pointers.data(), sockets[1], log_.get(), report[1]);
  }
  report_out = FileDescriptor();
  if (int code = 0; read(report_in.get(), &code, sizeof code) > 0) {
    waitpid(pid_, nullptr, 0);
    fail(ErrorKind::kUsage, "cannot run '{}': {}", command[0], std::strerror(code));
  }
}

Process::~Process() {
  kill(-pid_, SIGKILL);
  for (const pid_t member : session_members(pid_)) kill(member, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

void Process::send_some() {
  const ssize_t count =
      send(socket_.get(), outbox_.data(), outbox_.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (count > 0) outbox_.erase(0, count);
}

bool Process::receive_some(Json& reply) {
  std::array<char, 65536> block{};
  const ssize_t count = recv(socket_.get(), block.data(), block.size(), MSG_DONTWAIT);
  if (count == 0 || (count < 0 && errno == ECONNRESET)) closed_ = true;
  if (count <= 0) return false;
  size_t searched = inbox_.size();
  inbox_.append(block.data(), count);
  if (inbox_.size() > kMaxLineBytes) {
    fail(ErrorKind::kUnavailable, "{} wrote a line of over {}", name_, format_bytes(kMaxLineBytes));
  }
  for (size_t end = 0; (end = inbox_.find('\n', searched)) != std::string::npos; searched = 0) {
    const std::string line = inbox_.substr(0, end + 1);
    inbox_.erase(0, end + 1);
    reply = Json::parse(line, nullptr, false);
    if (reply.is_object()) return true;
    write_all(log_.get(), line, name_);
  }
  return false;
}

std::string Process::ending() const {
  siginfo_t info{};
  // WNOWAIT keeps the process id reserved until the destructor has killed the session.
  waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT);
  if (info.si_pid == 0) return "";
  if (info.si_code == CLD_EXITED) return fmt::format("exited with status {}", info.si_status);
  return fmt::format("died of signal {} ({}){}", info.si_status, strsignal(info.si_status),
                     info.si_status == SIGKILL ? ", perhaps for lack of memory" : "");
}

std::string Process::last_words() const {
  std::array<char, 400> tail{};
  const off_t start = std::max<off_t>(0, lseek(log_.get(), 0, SEEK_END) - tail.size());
  const ssize_t count = pread(log_.get(), tail.data(), tail.size(), start);
  const std::string_view text = trim({tail.data(), static_cast<size_t>(std::max(count, 0L))});
  if (text.empty()) return "";
  return fmt::format("; it last wrote: {}", text.substr(text.find_last_of('\n') + 1));
}

ProcessGroup::~ProcessGroup() {
  for (const auto& process : processes_) {
    shutdown(process->socket_.get(), SHUT_WR);
    if (process->busy_) kill(process->pid_, SIGINT);
  }
  const double deadline = monotonic_seconds() + kGraceSeconds;
  for (const auto& process : processes_) {
    while (process->ending().empty() && monotonic_seconds() < deadline) sleep_for(0.002, {});
  }
}

void ProcessGroup::throw_if_any_died() const {
  for (const auto& process : processes_) {
    const std::string ending = process->ending();
    if (ending.empty()) continue;
    fail(ErrorKind::kUnavailable, "{} {}{}", process->name_, ending, process->last_words());
  }
}

Replies ProcessGroup::ask(std::span<const Json> messages, double timeout,
                          const std::stop_token& stop) {
  const size_t count = processes_.size();
  for (size_t i = 0; i < count; ++i) {
    processes_[i]->outbox_ = dump(messages[i]) + '\n';
    processes_[i]->busy_ = true;
  }
  Replies replies{std::vector<Json>(count), std::vector<double>(count)};
  std::vector<pollfd> watched(count);
  const double start = monotonic_seconds();
  for (size_t waiting = count; waiting > 0;) {
    for (size_t i = 0; i < count; ++i) {
      Process& process = *processes_[i];
      if (!process.outbox_.empty()) process.send_some();
      watched[i] = {process.busy_ && !process.closed_ ? process.socket_.get() : -1,
                    static_cast<short>(POLLIN | (process.outbox_.empty() ? 0 : POLLOUT)), 0};
    }
    if (poll(watched.data(), count, kPollMilliseconds) == 0) throw_if_any_died();
    const double elapsed = monotonic_seconds() - start;
    throw_if_stopped(stop);
    for (size_t i = 0; i < count; ++i) {
      Process& process = *processes_[i];
      if (watched[i].revents != 0 && process.receive_some(replies.messages[i])) {
        process.busy_ = false;
        replies.seconds[i] = elapsed;
        --waiting;
        if (const Json error = replies.messages[i].value("error", Json()); !error.is_null()) {
          sleep_for(kSettleSeconds, stop);
          throw_if_any_died();
          fail(ErrorKind::kUnavailable, "{}: {}", process.name_,
               error.is_string() ? error.get<std::string>() : dump(error));
        }
      } else if (process.busy_ && elapsed > timeout) {
        fail(ErrorKind::kUnavailable,
             "{} did not answer '{}' within {}; if it is only slow, raise `timeout`{}",
             process.name_, messages[i].value("op", ""), format_seconds(timeout),
             process.last_words());
      }
    }
  }
  return replies;
}

std::string this_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

}  // namespace headrace::bench
