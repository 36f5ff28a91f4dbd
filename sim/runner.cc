#include "sim/runner.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <iostream>
#include <map>
#include <span>
#include <thread>

#include "ffo/base/os/system_failure.h"

namespace freeflow::sim {
namespace {

using std::chrono::steady_clock;

// What a job and its parent share.
struct Slot {
  std::atomic<double> done;
  std::array<char, 1000> failure;
};

// A terminal has one line that is drawn again, and a log gets a line now and then.
class ProgressLine {
 public:
  ~ProgressLine() {
    if (drawn_) std::cerr << "\r\033[K";
  }

  void Show(std::span<const Slot> slots, size_t ended) {
    const steady_clock::time_point now = steady_clock::now();
    if (now < next_) return;
    next_ = now + (terminal_ ? std::chrono::milliseconds(200) : std::chrono::seconds(10));
    double done = 0;
    for (const Slot& slot : slots) done += slot.done / static_cast<double>(slots.size());
    std::string text = fmt::format("Simulating: {:.0f}%", 100 * done);
    if (slots.size() > 1) text += fmt::format(", {} of {} runs done", ended, slots.size());
    if (done > 1e-6) {
      const auto left =
          std::chrono::ceil<std::chrono::seconds>((now - began_) * (1 / done - 1)).count();
      text += fmt::format(", {}:{:02}:{:02} left", left / 3600, left / 60 % 60, left % 60);
    }
    std::cerr << (terminal_ ? "\r\033[K" + text : text + "\n");
    drawn_ = terminal_;
  }

 private:
  const bool terminal_ = isatty(STDERR_FILENO) != 0;
  const steady_clock::time_point began_ = steady_clock::now();
  steady_clock::time_point next_ = began_ + std::chrono::milliseconds(terminal_ ? 200 : 2000);
  bool drawn_ = false;
};

[[noreturn]] void BeJob(pid_t parent, size_t index, Slot& slot, const Job& job) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  Result<> ran;
  try {
    ran = job(index, [&](double done) { slot.done = std::min(done, 0.99); });
  } catch (const std::bad_alloc&) {
    ran = Failure{"out of memory; make the scenario smaller, or lower --jobs"};
  }
  if (ran) _exit(0);
  ran.error().message.copy(slot.failure.data(), slot.failure.size() - 1);
  _exit(1);
}

Result<> Supervise(std::span<Slot> slots, size_t at_once, const Job& job,
                   std::map<pid_t, size_t>& running) {
  ProgressLine line;
  const pid_t parent = getpid();
  for (size_t next = 0; next < slots.size() || !running.empty();) {
    for (; next < slots.size() && running.size() < at_once; ++next) {
      const pid_t child = fork();
      if (child < 0) return os::SystemFailure("cannot start a run");
      if (child == 0) BeJob(parent, next, slots[next], job);
      running[child] = next;
    }
    line.Show(slots, next - running.size());
    int status = 0;
    const auto ended = running.extract(waitpid(-1, &status, WNOHANG));
    if (ended.empty()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
      continue;
    }
    Slot& slot = slots[ended.mapped()];
    if (slot.failure[0] != '\0') return Failure{slot.failure.data()};
    if (status != 0)
      return Failure{fmt::format("run {} {}", ended.mapped() + 1, DescribeEnd(status))};
    slot.done = 1;
  }
  return {};
}

}  // namespace

Result<> RunJobs(size_t count, size_t at_once, const Job& job) {
  // A caller that ignores it would have the children reaped unseen.
  std::signal(SIGCHLD, SIG_DFL);
  void* shared = mmap(nullptr, count * sizeof(Slot), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) return os::SystemFailure("cannot start the runs");
  std::map<pid_t, size_t> running;
  Result<> supervised = Supervise({static_cast<Slot*>(shared), count}, at_once, job, running);
  for (const auto& [child, index] : running) {
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
  }
  munmap(shared, count * sizeof(Slot));
  return supervised;
}

std::string DescribeEnd(int wait_status) {
  if (WIFEXITED(wait_status)) return fmt::format("ended with status {}", WEXITSTATUS(wait_status));
  const int signal = WTERMSIG(wait_status);
  return fmt::format(
      "was killed ({}){}", strsignal(signal),
      signal == SIGKILL ? "; if memory ran out, make the scenario smaller or lower --jobs" : "");
}

}  // namespace freeflow::sim
