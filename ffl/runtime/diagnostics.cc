#include "ffl/runtime/diagnostics.h"

#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>

#include "ffl/runtime/syscall.h"

namespace freeflow::ffl {
namespace {

constexpr uint64_t kMostWarnings = 20;
std::atomic<uint64_t> warnings{0};

bool Verbose() {
  const char* value = std::getenv("FREEFLOW_VERBOSE");
  return value != nullptr && value[0] != '\0' && value[0] != '0';
}

struct Cause {
  std::array<char, 191> text;
  uint8_t length;
};
[[gnu::tls_model("initial-exec")]] constinit thread_local Cause last_cause{};

void Remember(std::string_view message, std::string_view detail) {
  auto& [text, length] = last_cause;
  length = message.copy(text.data(), text.size());
  length += detail.copy(text.data() + length, text.size() - length);
}

iovec Part(std::string_view text) { return {const_cast<char*>(text.data()), text.size()}; }

void Print(std::string_view message, std::string_view detail) {
  const std::array parts = {Part("freeflow: "), Part(message), Part(detail), Part("\n")};
  Syscall(SYS_writev, STDERR_FILENO, parts.data(), parts.size());
}

}  // namespace

void Warn(std::string_view message, std::string_view detail) {
  Remember(message, detail);
  if (warnings++ < kMostWarnings || Verbose()) Print(message, detail);
}

void Explain(std::string_view message) {
  Remember(message, {});
  if (Verbose()) Print(message, {});
}

std::string_view LastCause() { return {last_cause.text.data(), last_cause.length}; }
void ForgetCause() { last_cause.length = 0; }

}  // namespace freeflow::ffl
