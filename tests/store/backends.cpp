#include "backends.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <csignal>

#include "base/parallel.h"
#include "base/text.h"
#include "mock_server.h"
#include "serve/server.h"
#include "support.h"
#include "support/temp_dir.h"

namespace headrace::test {
namespace {

struct InFolder : Backend {
  InFolder() { std::filesystem::create_directory(folder / "bucket"); }
  TempDir folder;
};

struct Builtin : InFolder {
  explicit Builtin(const std::string& url) : server({.directory = folder.path()}) {
    port = server.ports()[0];
    root = open_location(url, options_for(fmt::format("http://127.0.0.1:{}", port)));
  }
  serve::Server server;
};

/// Someone else's server, in a process of its own.
struct Program : InFolder {
  Program() {
    port = LoopbackSocket().port;
    address = fmt::format("127.0.0.1:{}", port);
  }
  ~Program() override {
    if (pid == 0) return;
    kill(pid, SIGKILL);
    waitpid(pid, nullptr, 0);
  }

  /// Starts `command` with nothing of the environment but the path, and waits until `root` lists.
  void start(std::vector<std::string> command) {
    command.insert(command.begin(), {"env", "-i", "HOME=" + folder.path(),
                                     "PATH=" + environment_variable("PATH").value_or("")});
    std::vector<char*> arguments;
    arguments.reserve(command.size() + 1);
    for (std::string& word : command) arguments.push_back(word.data());
    arguments.push_back(nullptr);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (const int fd : {1, 2})
      posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_WRONLY, 0);
    posix_spawnp(&pid, "env", &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);

    const double deadline = monotonic_seconds() + 60;
    while (true) {
      try {
        root.store->list({}, {});
        return;
      } catch (const Error&) {
        int status = 0;
        if (waitpid(pid, &status, WNOHANG) == pid) pid = 0;
        if (WEXITSTATUS(status) == 127) {
          missing = command[4] + " is not on the path; `make test` installs it";
          return;
        }
        if (pid == 0 || monotonic_seconds() > deadline) throw;
        sleep_for(0.05, {});
      }
    }
  }

  std::string address;
  pid_t pid = 0;
};

}  // namespace

std::unique_ptr<Backend> start_local() {
  auto backend = std::make_unique<InFolder>();
  backend->root = open_location(backend->folder / "bucket");
  backend->pages = false;
  return backend;
}

std::unique_ptr<Backend> start_builtin_s3() { return std::make_unique<Builtin>("s3://bucket"); }
std::unique_ptr<Backend> start_builtin_gcs() { return std::make_unique<Builtin>("gs://bucket"); }

std::unique_ptr<Backend> start_minio() {
  auto backend = std::make_unique<Program>();
  const auto program = environment_variable("HEADRACE_TEST_MINIO");
  if (!program) {
    backend->missing = "HEADRACE_TEST_MINIO names no MinIO program; `make test` installs one";
    return backend;
  }
  backend->root = open_location("s3://bucket", options_for("http://" + backend->address));
  backend->start({"MINIO_ROOT_USER=key", "MINIO_ROOT_PASSWORD=hush-hush", "MINIO_BROWSER=off",
                  "MINIO_UPDATE=off", "MINIO_API_ODIRECT=off", "MINIO_SITE_REGION=eu-north-1",
                  *program, "server", "--address", backend->address, backend->folder.path()});
  return backend;
}

std::unique_ptr<Backend> start_gcs_emulator() {
  auto backend = std::make_unique<Program>();
  backend->preconditions = backend->pages = false;
  backend->root = open_location("gs://bucket", options_for("http://" + backend->address));
  backend->start({"gcp-storage-emulator", "start", "--host=127.0.0.1",
                  fmt::format("--port={}", backend->port), "--default-bucket=bucket",
                  "--no-store-on-disk", "--quiet"});
  return backend;
}

}  // namespace headrace::test
