// Tests the thread pool against the contract of the thread hook.

#include "tencast_pool.h"

#include <gtest/gtest.h>

#include <atomic>
#include <cfenv>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <memory>
#include <thread>
#include <vector>

#include <sched.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/// The pool starts no more threads than it sees CPUs, and these tests need several on any machine.
static std::atomic<int> pretendedCpus = 8;

// NOLINTNEXTLINE(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" int sched_getaffinity(pid_t process, size_t size, cpu_set_t *mask) noexcept {
  CPU_ZERO_S(size, mask);
  for (int cpu = 0; cpu < pretendedCpus; ++cpu)
    CPU_SET_S(cpu, size, mask);
  return pretendedCpus > 0 || syscall(SYS_sched_getaffinity, process, size, mask) > 0 ? 0 : -1;
}

namespace {

using Pool = std::unique_ptr<tencast_pool, decltype(&tencast_pool_destroy)>;

Pool makePool(int threads) { return {tencast_pool_create(threads), tencast_pool_destroy}; }

template <typename Body>
void parallelFor(const Pool &pool, int count, Body body) {
  tencast_task task = [](void *data, int32_t task, int32_t worker) {
    (*static_cast<Body *>(data))(task, worker);
  };
  tencast_pool_parallel_for(pool.get(), task, &body, count);
}

template <typename Condition>
void yieldUntil(Condition condition) {
  while (!condition())
    std::this_thread::yield();
}

/// Runs `body(worker)` once on every worker. It returns only if each of them has a live thread.
template <typename Body>
void onEveryWorker(const Pool &pool, Body body) {
  int size = tencast_pool_size(pool.get());
  std::atomic<int> arrived = 0;
  parallelFor(pool, size, [&](int, int worker) {
    body(worker);
    ++arrived;
    yieldUntil([&] { return arrived == size; });
  });
}

/// Whether each of `count` tasks ran once, on a worker that ran nothing else at the time.
bool keepsContract(const Pool &pool, int count) {
  std::vector<int> runs(count);
  std::vector<std::atomic<bool>> occupied(tencast_pool_size(pool.get()));
  std::atomic<bool> clashed = false;
  parallelFor(pool, count, [&](int task, int worker) {
    if (occupied.at(worker).exchange(true))
      clashed = true;
    ++runs.at(task);
    occupied[worker] = false;
  });
  return !clashed && runs == std::vector<int>(count, 1);
}

/// Runs `body` in a forked child, and tells whether it returned true there.
template <typename Body>
bool holdsInChild(Body body) {
  pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(body() ? 0 : 1);
  }
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

bool keepToOneCpu() {
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  return sched_setaffinity(0, sizeof one, &one) == 0;
}

void outlastSpinning() { std::this_thread::sleep_for(std::chrono::milliseconds(10)); }

TEST(Pool, HasTheSizeAskedFor) {
  EXPECT_EQ(tencast_pool_size(makePool(3).get()), 3);
  EXPECT_EQ(tencast_pool_size(makePool(0).get()),
            std::min<int>(tencast_available_threads(), TENCAST_MAX_WORKERS));
  EXPECT_EQ(tencast_pool_size(makePool(100000).get()), TENCAST_MAX_WORKERS);
  EXPECT_EQ(makePool(-1), nullptr);
}

TEST(Pool, RunsEachTaskOnce) {
  for (int threads : {1, 2, 3, 7}) {
    Pool pool = makePool(threads);
    for (int round = 0; round < 200; ++round)
      for (int count : {0, 1, 2, 3, 6, 7, 8, 100, 1001})
        ASSERT_TRUE(keepsContract(pool, count)) << threads << " threads, " << count << " tasks";
  }
}

TEST(Pool, NullRunsOnTheCaller) {
  std::vector<int> workers;
  parallelFor(Pool(nullptr, tencast_pool_destroy), 3,
              [&](int, int worker) { workers.push_back(worker); });
  EXPECT_EQ(workers, std::vector<int>(3, 0));
}

TEST(Pool, WorkersStartOnTheirOwnShares) {
  Pool pool = makePool(3);
  std::vector<int> firstTasks(3, -1);
  std::atomic<int> arrived = 0;
  std::thread::id firstWorker;
  parallelFor(pool, 10, [&](int task, int worker) {
    if (firstTasks[worker] >= 0)
      return;
    firstTasks[worker] = task;
    if (worker == 0)
      firstWorker = std::this_thread::get_id();
    ++arrived;
    yieldUntil([&] { return arrived == 3; });
  });
  EXPECT_EQ(firstTasks, (std::vector<int>{0, 4, 7}));
  EXPECT_EQ(firstWorker, std::this_thread::get_id());
}

TEST(Pool, AStalledShareIsTakenFromItsBack) {
  Pool pool = makePool(2);
  std::vector<int> callerTasks;
  std::atomic<bool> stalled = false;
  std::atomic<int> done = 0;
  parallelFor(pool, 8, [&](int task, int worker) {
    if (worker == 0) {
      yieldUntil([&] { return stalled.load(); });
      callerTasks.push_back(task);
      ++done;
      return;
    }
    stalled = true;
    yieldUntil([&] { return done == 7; });
  });
  EXPECT_EQ(callerTasks, (std::vector<int>{0, 1, 2, 3, 7, 6, 5}));
}

TEST(Pool, SleepingWorkersAndASleepingCallerAreWoken) {
  Pool pool = makePool(2);
  for (int round = 0; round < 5; ++round) {
    outlastSpinning();
    std::atomic<bool> started = false;
    bool finished = false;
    parallelFor(pool, 2, [&](int, int worker) {
      if (worker == 0)
        return yieldUntil([&] { return started.load(); });
      started = true;
      outlastSpinning();
      finished = true;
    });
    EXPECT_TRUE(finished);
  }
}

TEST(Pool, TasksRunInTheCallersFloatingPointMode) {
  Pool pool = makePool(3);
  for (int mode : {FE_UPWARD, FE_TONEAREST}) {
    std::vector<int> roundedUp(3);
    fesetround(mode);
    onEveryWorker(pool, [&](int worker) {
      volatile float one = 1, tiny = 1e-20F;
      roundedUp[worker] = one + tiny > 1;
    });
    EXPECT_EQ(roundedUp, std::vector<int>(3, mode == FE_UPWARD));
  }
}

TEST(Pool, OnlyWorkersBlockSignalsAndNeverFaults) {
  Pool pool = makePool(3);
  std::vector<int> interrupts(3), faults(3);
  onEveryWorker(pool, [&](int worker) {
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    interrupts[worker] = sigismember(&blocked, SIGUSR1);
    faults[worker] = sigismember(&blocked, SIGSEGV);
  });
  EXPECT_EQ(interrupts, (std::vector<int>{0, 1, 1}));
  EXPECT_EQ(faults, (std::vector<int>{0, 0, 0}));
}

TEST(Pool, ABusyPoolLeavesACallToItsCaller) {
  Pool pool = makePool(2);
  std::atomic<int> onOwnThread = 0;
  onEveryWorker(pool, [&](int) {
    std::thread::id caller = std::this_thread::get_id();
    parallelFor(pool, 5, [&](int, int) { onOwnThread += std::this_thread::get_id() == caller; });
  });
  EXPECT_EQ(onOwnThread, 10);
}

TEST(Pool, ServesSeveralCallers) {
  Pool pool = makePool(2);
  std::atomic<int> broken = 0;
  {
    std::vector<std::jthread> callers(3);
    for (std::jthread &caller : callers)
      caller = std::jthread([&] {
        for (int round = 0; round < 2000; ++round)
          broken += !keepsContract(pool, 2 + round % 50);
      });
  }
  EXPECT_EQ(broken, 0);
}

TEST(PoolFork, TheChildGetsThreadsEvenIfThePoolWasBusy) {
  Pool pool = makePool(3);
  auto useAndDestroy = [&] {
    onEveryWorker(pool, [](int) {});
    bool kept = keepsContract(pool, 100);
    pool.reset();
    return kept;
  };
  outlastSpinning();
  EXPECT_TRUE(holdsInChild([&] {
    onEveryWorker(pool, [](int) {});
    return holdsInChild(useAndDestroy);
  }));

  std::atomic<bool> running = false, forked = false;
  std::jthread caller([&] {
    parallelFor(pool, 20, [&](int, int) {
      running = true;
      yieldUntil([&] { return forked.load(); });
    });
  });
  yieldUntil([&] { return running.load(); });
  EXPECT_TRUE(holdsInChild(useAndDestroy));
  forked = true;
}

TEST(PoolFork, TheChildMayDestroyThePoolUnused) {
  Pool pool = makePool(3);
  EXPECT_TRUE(holdsInChild([&] {
    pool.reset();
    return true;
  }));
  EXPECT_TRUE(keepsContract(pool, 100));
}

TEST(PoolFork, AvailableThreadsFollowTheAffinityMask) {
  EXPECT_TRUE(holdsInChild([] {
    pretendedCpus = 0;
    return keepToOneCpu() && tencast_available_threads() == 1;
  }));
}

TEST(PoolFork, ThreadsBeyondTheCpusDoNotStart) {
  EXPECT_TRUE(holdsInChild([] {
    pretendedCpus = 2;
    Pool pool = makePool(7);
    std::filesystem::directory_iterator threads("/proc/self/task");
    return std::distance(threads, {}) == 2 && tencast_pool_size(pool.get()) == 7 &&
           keepsContract(pool, 100);
  }));
}

TEST(PoolFork, WorkersThatShareACpuKeepTheContract) {
  EXPECT_TRUE(holdsInChild([] {
    bool kept = keepToOneCpu();
    Pool pool = makePool(4);
    pretendedCpus = 0;
    auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(300);
    while (kept && std::chrono::steady_clock::now() < end)
      kept = keepsContract(pool, 50);
    onEveryWorker(pool, [](int) {}); // Those that rest come back.
    return kept;
  }));
}

} // namespace
