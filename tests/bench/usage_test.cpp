#include "bench/support/usage.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "base/buffer.h"

namespace headrace::bench {
namespace {

TEST(Usage, CountsThePagesThatForksShareOnce) {
  const Buffer memory(128 * kMiB);
  std::memset(memory.data(), 1, memory.size());
  const pid_t leader = fork();
  if (leader == 0) {
    setsid();
    raise(SIGSTOP);
    for (int forks = 0; forks < 4 && fork() != 0;) ++forks;
    raise(SIGSTOP);
    _exit(0);
  }
  waitpid(leader, nullptr, WUNTRACED);
  const uint64_t alone = session_usage(leader).rss_bytes;
  kill(leader, SIGCONT);
  waitpid(leader, nullptr, WUNTRACED);
  EXPECT_EQ(session_members(leader).size(), 5);
  const uint64_t together = session_usage(leader).rss_bytes;
  kill(-leader, SIGKILL);
  waitpid(leader, nullptr, 0);

  EXPECT_GT(alone, memory.size());
  EXPECT_GT(together, memory.size() / 2);
  EXPECT_LT(together, alone + memory.size() / 2);
}

}  // namespace
}  // namespace headrace::bench
