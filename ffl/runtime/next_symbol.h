// The definition that one of the library's interposers hides.
#pragma once

#include <dlfcn.h>

#include <atomic>

namespace freeflow::ffl {

// Looked up on first use, since an interposer can run before any constructor has.
template <typename Function>
class NextSymbol {
 public:
  explicit constexpr NextSymbol(const char* name) : name_(name) {}

  template <typename... Arguments>
  auto operator()(Arguments... arguments) {
    return Resolve()(arguments...);
  }

  Function* Resolve() {
    Function* function = function_.load(std::memory_order_relaxed);
    if (function == nullptr) {
      function = reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name_));
      function_.store(function, std::memory_order_relaxed);
    }
    return function;
  }

 private:
  const char* name_;
  std::atomic<Function*> function_{nullptr};
};

}  // namespace freeflow::ffl
