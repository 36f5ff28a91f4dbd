// A value, or the reason why there is none.
#pragma once

#include <cerrno>
#include <optional>
#include <string>
#include <system_error>
#include <utility>
#include <variant>

namespace freeflow::os {

struct Failure {
  std::string message;  // for people: the cause and, where there is one, the fix
  int error = 0;        // an errno value, if a system call failed
};

// `what` is such as "cannot open /x".
inline Failure SystemFailure(const std::string& what, int error = errno) {
  return {what + ": " + std::generic_category().message(error), error};
}

using MaybeFailure = std::optional<Failure>;

template <typename T>
class [[nodiscard]] Result {
 public:
  Result(T value) : state_(std::move(value)) {}            // NOLINT(google-explicit-constructor)
  Result(Failure failure) : state_(std::move(failure)) {}  // NOLINT(google-explicit-constructor)

  explicit operator bool() const { return state_.index() == 0; }
  T& operator*() { return std::get<0>(state_); }
  const T& operator*() const { return std::get<0>(state_); }
  T* operator->() { return &**this; }
  const T* operator->() const { return &**this; }
  const Failure& failure() const { return std::get<1>(state_); }

 private:
  std::variant<T, Failure> state_;
};

}  // namespace freeflow::os
