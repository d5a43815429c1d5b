// Keeps the list of the jobs in progress.
#include "support/Job.h"

#include "support/ClassifiedError.h"
#include "support/Interruption.h"
#include "support/SideTask.h"
#include "support/StateMutex.h"

#include "llvm/ADT/STLExtras.h"

#include <future>
#include <unistd.h>

namespace tencast {
namespace {

struct Job {
  std::string key;
  llvm::unique_function<Error()> work;
  pid_t process = getpid(); ///< The child of a fork inherits a job without its thread.
  int callers = 0;
  std::atomic<bool> isAbandoned = false;
  std::promise<std::optional<ErrorReport>> promise;
  std::shared_future<std::optional<ErrorReport>> failure = promise.get_future();
};

/// Under the state's lock, as are their counts of callers. Threads may outlive static objects.
std::vector<std::shared_ptr<Job>> &getJobs() {
  static auto &jobs = *new std::vector<std::shared_ptr<Job>>;
  return jobs;
}

void *performJob(void *address) {
  // The list owns the job until its end.
  auto &job = *static_cast<Job *>(address);
  std::optional<ErrorReport> failure;
  {
    Interruption interruption(&job.isAbandoned);
    if (Error error = std::exchange(job.work, nullptr)())
      failure = ErrorReport::take(std::move(error));
  }
  std::shared_ptr<Job> owner;
  {
    std::scoped_lock lock(getStateMutex());
    auto found = std::ranges::find(getJobs(), &job, &std::shared_ptr<Job>::get);
    owner = std::move(*found);
    getJobs().erase(found);
  }
  job.promise.set_value(std::move(failure));
  return nullptr;
}

/// LLVM's static objects must not be destroyed under them.
void awaitAbandonedJobs() {
  std::unique_lock lock(getStateMutex());
  std::vector<std::shared_ptr<Job>> jobs = getJobs();
  lock.unlock();
  for (const std::shared_ptr<Job> &job : jobs)
    if (job->isAbandoned && job->process == getpid())
      job->failure.wait();
}

void leaveJob(Job &job) {
  std::unique_lock lock(getStateMutex());
  if (--job.callers > 0)
    return;
  job.isAbandoned = true;
  lock.unlock();
  // Anew each time, so that it runs before the destructors of all that has been made so far.
  std::atexit(awaitAbandonedJobs);
}

} // namespace

Error runJob(llvm::StringRef key, llvm::unique_function<Error()> work) {
  TENCAST_CHECK(checkInterruption());
  auto own = std::make_shared<Job>(key.str(), std::move(work));
  std::shared_ptr<Job> job;
  {
    std::scoped_lock lock(getStateMutex());
    auto found = llvm::find_if(getJobs(), [&](const std::shared_ptr<Job> &other) {
      return !key.empty() && other->key == key && other->process == own->process &&
             !other->isAbandoned;
    });
    job = found == getJobs().end() ? getJobs().emplace_back(own) : *found;
    ++job->callers;
  }

  std::optional<pthread_t> thread;
  if (job == own && Interruption::getCurrent())
    thread = startThread(performJob, job.get());
  if (job == own && !thread)
    performJob(job.get());
  constexpr std::chrono::milliseconds patience(20);
  while (job->failure.wait_for(patience) != std::future_status::ready) {
    if (!isInterrupted())
      continue;
    if (thread)
      pthread_detach(*thread);
    leaveJob(*job);
    return checkInterruption();
  }
  if (thread)
    pthread_join(*thread, nullptr);
  const std::optional<ErrorReport> &failure = job->failure.get();
  return failure ? failure->toError() : Error::success();
}

} // namespace tencast
