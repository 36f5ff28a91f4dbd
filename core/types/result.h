// The one way in which a function fails: it returns a Result, which holds a value or an error.
#pragma once

#include <string>
#include <tl/expected.hpp>
#include <utility>

namespace freeflow {

struct Failure {
  std::string message;  // for people: the cause and, where there is one, the fix
  int code = 0;         // an errno value, if a system call failed
};

// A tl::expected that cannot be ignored, and that a function can make by returning an `E`.
template <typename T = void, typename E = Failure>
class [[nodiscard]] Result : public tl::expected<T, E> {
 public:
  using tl::expected<T, E>::expected;
  // NOLINTNEXTLINE(google-explicit-constructor)
  Result(E error) : tl::expected<T, E>(tl::unexpect, std::move(error)) {}
};

}  // namespace freeflow

// Returns the error of a Result from the calling function, and otherwise goes on.
#define RETURN_IF_ERROR(...)                                                   \
  do {                                                                         \
    if (const auto& attempt = (__VA_ARGS__); !attempt) return attempt.error(); \
  } while (false)
