#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "base/file.h"

namespace headrace::bench {

using Json = nlohmann::json;
/// An empty value removes the variable.
using EnvironmentChanges = std::map<std::string, std::string>;

/// A child that answers each line of JSON on its standard input with one on its standard output.
/// It leads a session of its own, all of which is killed with this object. The child also dies
/// with the thread that started it.
class Process {
 public:
  /// `name` says who it is in errors, such as "rank 2". Throws kUsage if it cannot start.
  Process(std::string name, const std::vector<std::string>& command,
          const EnvironmentChanges& environment);
  ~Process();

  pid_t pid() const { return pid_; }

 private:
  friend class ProcessGroup;

  void send_some();
  /// True once `reply` holds a line of JSON. Other lines go to the log.
  bool receive_some(Json& reply);
  /// Empty while it runs, else such as "exited with status 1".
  std::string ending() const;
  /// The last line that it wrote to standard error, led by "; it last wrote: ", or nothing.
  std::string last_words() const;

  std::string name_;
  pid_t pid_ = -1;
  FileDescriptor socket_;
  FileDescriptor log_;
  std::string outbox_;
  std::string inbox_;
  bool closed_ = false;
  bool busy_ = false;
};

struct Replies;

/// Processes that are asked together.
class ProcessGroup {
 public:
  ProcessGroup() = default;
  ProcessGroup(ProcessGroup&&) = default;
  /// Ends their input, interrupts any that are busy, and gives them a moment to clean up.
  ~ProcessGroup();

  void add(std::unique_ptr<Process> process) { processes_.push_back(std::move(process)); }
  const std::vector<std::unique_ptr<Process>>& processes() const { return processes_; }

  /// Sends each process its message and waits for all replies. Throws kUnavailable as soon as one
  /// replies with an "error" or dies, or when `timeout` seconds have passed.
  Replies ask(std::span<const Json> messages, double timeout, const std::stop_token& stop);

 private:
  /// Throws for a process that has died, if any: the others' errors only follow from that.
  void throw_if_any_died() const;

  std::vector<std::unique_ptr<Process>> processes_;
};

struct Replies {
  std::vector<Json> messages;
  std::vector<double> seconds;  ///< From the first message sent to each reply.
};

/// The path of the running program.
std::string this_program();

}  // namespace headrace::bench
