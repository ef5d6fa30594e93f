#include "store/store_threads.h"

#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <csignal>
#include <deque>
#include <mutex>
#include <thread>

#include "base/environment.h"
#include "base/error.h"
#include "base/parallel.h"
#include "base/per_process.h"
#include "store/descriptor_budget.h"

namespace headrace {
namespace {

/// Starts threads as work queues up.
class BlockingPool {
 public:
  BlockingPool(const char* name, int max_threads) : name_(name), max_threads_(max_threads) {}

  void run(std::function<void()> task) {
    {
      const std::lock_guard lock(mutex_);
      if (tasks_.size() >= idle_ && threads_ < max_threads_) {
        try {
          start_background_thread(name_, [this] { work(); });
          ++threads_;
        } catch (const Error&) {
          if (threads_ == 0) throw;
        }
      }
      tasks_.push_back(std::move(task));
    }
    wake_.notify_one();
  }

 private:
  std::function<void()> take() {
    std::unique_lock lock(mutex_);
    ++idle_;
    wake_.wait(lock, [this] { return !tasks_.empty(); });
    --idle_;
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    return task;
  }

  [[noreturn]] void work() {
    while (true) take()();
  }

  const char* const name_;
  const int max_threads_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<std::function<void()>> tasks_;
  int threads_ = 0;
  size_t idle_ = 0;
};

/// Page faults are the main cost of a cached read, so it may use every core; the floor keeps a disk
/// or a network file system busy on a small machine.
struct FilePool : BlockingPool {
  FilePool()
      : BlockingPool("headrace-file", std::min(std::max(4, available_cores()),
                                               DescriptorBudget::current().file_threads)) {}
};

struct NamePool : BlockingPool {
  NamePool() : BlockingPool("headrace-dns", DescriptorBudget::current().name_threads) {}
};

constinit PerProcess<FilePool> file_pool;
constinit PerProcess<NamePool> name_pool;

}  // namespace

void start_background_thread(const char* name, std::function<void()> body) {
  // It outlives the caller's job, and may be started from any thread, so it reads no variables.
  const EnvironmentScope scope(Environment::none());
  start_thread([name, body = std::move(body)](const std::stop_token&) {
    sigset_t signals;
    sigemptyset(&signals);
    for (const int signal : {SIGPIPE, SIGINT, SIGTERM, SIGHUP, SIGCHLD})
      sigaddset(&signals, signal);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    pthread_setname_np(pthread_self(), name);
    body();
  }).detach();
}

void run_on_file_thread(std::function<void()> task) { file_pool->run(std::move(task)); }

void run_on_name_thread(std::function<void()> task) { name_pool->run(std::move(task)); }

}  // namespace headrace
