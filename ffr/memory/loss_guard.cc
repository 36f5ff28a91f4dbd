#include "ffr/memory/loss_guard.h"

#include <sys/mman.h>

#include <csignal>
#include <iterator>
#include <map>
#include <mutex>

namespace freeflow::router {
namespace {

// The handler may take this lock: the fault comes from a copy, never from code that holds it.
std::mutex mutex;
std::map<const std::byte*, LossGuard*> guards;
struct sigaction earlier_action;

}  // namespace

LossGuard::LossGuard(std::span<std::byte> range) : range_(range) {
  static std::once_flag installed;
  std::call_once(installed, [] {
    struct sigaction action{};
    action.sa_flags = SA_SIGINFO;
    action.sa_sigaction = [](int signal, siginfo_t* info, void* /*context*/) {
      if (info->si_code > 0 && Absorb(static_cast<const std::byte*>(info->si_addr))) return;
      sigaction(signal, &earlier_action, nullptr);
      raise(signal);
    };
    sigaction(SIGBUS, &action, &earlier_action);
  });
  const std::scoped_lock lock(mutex);
  guards[range.data()] = this;
}

LossGuard::~LossGuard() {
  const std::scoped_lock lock(mutex);
  guards.erase(range_.data());
}

bool LossGuard::Absorb(const std::byte* address) {
  const std::scoped_lock lock(mutex);
  const auto after = guards.upper_bound(address);
  if (after == guards.begin()) return false;
  LossGuard& guard = *std::prev(after)->second;
  if (address >= guard.range_.data() + guard.range_.size()) return false;
  guard.loss_ = true;
  return mmap(guard.range_.data(), guard.range_.size(), PROT_READ | PROT_WRITE,
              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) != MAP_FAILED;
}

}  // namespace freeflow::router
