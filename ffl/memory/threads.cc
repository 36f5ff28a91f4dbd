#include "ffl/memory/threads.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <string_view>

#include "core/abi/limits.h"
#include "ffl/memory/proc_text.h"
#include "ffl/runtime/syscall.h"

namespace freeflow::ffl {
namespace {

// One for each context. A thread that finds no place here is stopped like any other.
std::array<std::atomic<int32_t>, abi::Limits{}.contexts> own_threads;
// One list is in use at a time, under the lock on the shared pages.
std::array<int32_t, kMaxThreads> found;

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
  const size_t known = count_;
  std::sort(found.begin(), found.begin() + known);
  alignas(dirent64) std::array<char, 8192> buffer;
  int64_t size = Syscall(SYS_lseek, folder_, 0, SEEK_SET);
  while (size >= 0 && (size = Syscall(SYS_getdents64, folder_, buffer.data(), buffer.size())) > 0) {
    for (int64_t at = 0; at < size;) {
      const auto& entry = *reinterpret_cast<const dirent64*>(buffer.data() + at);
      at += entry.d_reclen;
      int32_t tid = 0;
      std::from_chars(entry.d_name, buffer.data() + at, tid);
      if (tid == 0 || tid == self_ ||
          std::find(own_threads.begin(), own_threads.end(), tid) != own_threads.end() ||
          std::binary_search(found.begin(), found.begin() + known, tid)) {
        continue;
      }
      ok_ = ok_ && count_ < found.size();
      if (ok_) found[count_++] = tid;
    }
  }
  ok_ = ok_ && size == 0;
  return {found.data() + known, count_ - known};
}

bool ThreadList::RunsUserCode(int32_t tid) const {
  constexpr std::string_view kFile = "/stat";
  std::array<char, 512> text{};
  std::ranges::copy(kFile, std::to_chars(text.data(), text.data() + 16, tid).ptr);
  const int64_t fd = Syscall(SYS_openat, folder_, text.data(), O_RDONLY | O_CLOEXEC);
  if (fd < 0) return fd != -ENOENT && fd != -ESRCH;
  const int64_t size = Syscall(SYS_read, fd, text.data(), text.size());
  Syscall(SYS_close, fd);
  return size > 0 && StatShowsUserCode({text.data(), static_cast<size_t>(size)});
}

}  // namespace freeflow::ffl
