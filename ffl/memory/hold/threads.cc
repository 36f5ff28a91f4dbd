#include "ffl/memory/hold/threads.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>

#include "core/abi/limits.h"
#include "ffl/runtime/proc_file.h"

namespace freeflow::ffl {
namespace {

// One for each context. A thread that finds no place here is stopped like any other.
std::array<std::atomic<int32_t>, abi::Limits{}.contexts> own_threads;
// One list is in use at a time, under the lock on the shared pages.
std::array<int32_t, kMaxThreads> listed;

void ReplaceOwnThread(int32_t before, int32_t after) {
  for (std::atomic<int32_t>& place : own_threads) {
    int32_t expected = before;
    if (place.compare_exchange_strong(expected, after)) return;
  }
}

int32_t ThisThread() { return static_cast<int32_t>(Syscall(SYS_gettid)); }

}  // namespace

void AddOwnThread() { ReplaceOwnThread(0, ThisThread()); }
void RemoveOwnThread() { ReplaceOwnThread(ThisThread(), 0); }
void ForgetOwnThreadsInChild() { std::ranges::fill(own_threads, 0); }

ThreadList::ThreadList()
    : folder_(Syscall(SYS_open, "/proc/self/task", O_RDONLY | O_DIRECTORY | O_CLOEXEC)),
      self_(ThisThread()),
      ok_(folder_ >= 0) {}

ThreadList::~ThreadList() {
  if (folder_ >= 0) Syscall(SYS_close, folder_);
}

std::span<const int32_t> ThreadList::FindNew() {
  const std::span known(listed.data(), count_);
  std::ranges::sort(known);
  const bool read = ForEachNumberIn(folder_, [&](int32_t tid) {
    if (tid == self_ ||
        std::find(own_threads.begin(), own_threads.end(), tid) != own_threads.end() ||
        std::ranges::binary_search(known, tid)) {
      return true;
    }
    ok_ = ok_ && count_ < listed.size();
    if (ok_) listed[count_++] = tid;
    return ok_;
  });
  ok_ = ok_ && read;
  return found().subspan(known.size());
}

std::span<const int32_t> ThreadList::found() const { return {listed.data(), count_}; }

std::string_view ThreadList::Read(int32_t tid, std::string_view file,
                                  std::span<char> buffer) const {
  return ReadStart(folder_, NumberedPath("", tid, file).c_str(), buffer);
}

ThreadStat ThreadList::StatOf(int32_t tid) const {
  std::array<char, 1024> buffer;
  const std::string_view text = Read(tid, "/stat", buffer);
  // With no descriptor to spare, a thread must not pass for one that has ended.
  if (text.empty() && Syscall(SYS_faccessat, folder_, NumberedPath("", tid).c_str(), F_OK) == 0)
    return {ThreadStat::Kind::kUser};
  return ParseThreadStat(text);
}

std::optional<BlockedCall> ThreadList::CallOf(int32_t tid) const {
  std::array<char, 256> buffer;
  return ParseBlockedCall(Read(tid, "/syscall", buffer));
}

}  // namespace freeflow::ffl
