// The definition that one of the library's interposers hides.
#pragma once

#include <dlfcn.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <type_traits>

namespace freeflow::ffl {

// Looked up on first use, since an interposer can run before any constructor has.
template <typename Function>
class NextSymbol {
 public:
  explicit constexpr NextSymbol(const char* name) : name_(name) {}

  // An old glibc lacks some. A program that looks for one at run time finds the interposer.
  template <typename... Arguments>
  auto operator()(Arguments... arguments) {
    Function* function = Resolve();
    if constexpr (std::is_same_v<decltype(function(arguments...)), int>) {
      if (function == nullptr) {
        errno = ENOSYS;
        return -1;
      }
    }
    return function(arguments...);
  }

  Function* Resolve() {
    Function* function = function_.load(std::memory_order_relaxed);
    if (function == nullptr) {
      function = reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name_));
      // Some are kept only for old programs, and dlsym() may pass over those.
      if (function == nullptr)
        function = reinterpret_cast<Function*>(dlvsym(RTLD_NEXT, name_, "GLIBC_2.2.5"));
      if (function == nullptr)
        function = reinterpret_cast<Function*>(dlvsym(RTLD_NEXT, name_, "GLIBC_2.4"));
      function_.store(function, std::memory_order_relaxed);
    }
    return function;
  }

 private:
  const char* name_;
  std::atomic<Function*> function_{nullptr};
};

// Between libc's way of failing and that of Syscall().
inline int64_t ResultOrMinusErrno(int64_t result) { return result == -1 ? -errno : result; }
inline int64_t ResultOrSetErrno(int64_t result) {
  constexpr int64_t kHighestError = 4095;
  if (result >= 0 || result < -kHighestError) return result;
  errno = static_cast<int>(-result);
  return -1;
}

}  // namespace freeflow::ffl
