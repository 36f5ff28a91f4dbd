#include "ffr/memory/hole_guard.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <array>

#include "ffo/base/os/system_failure.h"

namespace freeflow::router {

Result<std::shared_ptr<HoleGuard>> HoleGuard::Start() {
  os::UniqueFd faults(
      static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY)));
  uffdio_api api{UFFD_API};
  if (!faults || ioctl(faults.get(), UFFDIO_API, &api) != 0)
    return os::SystemFailure("cannot make a userfaultfd");
  os::UniqueFd stop(eventfd(0, EFD_CLOEXEC));
  if (!stop) return os::SystemFailure("cannot make an eventfd");
  return std::shared_ptr<HoleGuard>(new HoleGuard(std::move(faults), std::move(stop)));
}

HoleGuard::HoleGuard(os::UniqueFd faults, os::UniqueFd stop)
    : faults_(std::move(faults)), stop_(std::move(stop)), thread_([this] { Run(); }) {}

HoleGuard::~HoleGuard() { eventfd_write(stop_.get(), 1); }

std::shared_ptr<void> HoleGuard::Watch(std::span<std::byte> mapping,
                                       std::shared_ptr<Allowance> allowance) {
  const auto start = reinterpret_cast<uintptr_t>(mapping.data());
  uffdio_register watch{{start, mapping.size()}, UFFDIO_REGISTER_MODE_MISSING};
  if (ioctl(faults_.get(), UFFDIO_REGISTER, &watch) != 0) return nullptr;
  const std::scoped_lock lock(mutex_);
  const auto entry =
      allowances_.insert_or_assign(start + mapping.size(), std::move(allowance)).first;
  return {mapping.data(), [self = shared_from_this(), entry](void* /*unused*/) {
            const std::scoped_lock erasing(self->mutex_);
            self->allowances_.erase(entry);
          }};
}

void HoleGuard::Run() {
  pthread_setname_np(pthread_self(), "ffr-holes");
  std::array<pollfd, 2> events = {{{faults_.get(), POLLIN, 0}, {stop_.get(), POLLIN, 0}}};
  while (events[1].revents == 0) {
    uffd_msg fault{};
    if (poll(events.data(), events.size(), -1) > 0 && read(faults_.get(), &fault, sizeof fault) > 0)
      OnFault(fault.arg.pagefault.address);
  }
}

// The hole is filled even past the allowance, since a shard waits for it.
void HoleGuard::OnFault(uintptr_t page) {
  const auto page_bytes = static_cast<uint32_t>(getpagesize());
  {
    const std::scoped_lock lock(mutex_);
    const auto found = allowances_.upper_bound(page);
    if (found != allowances_.end()) {
      found->second->bytes_left -= page_bytes;
      if (found->second->bytes_left == 0) found->second->on_spent();
    }
  }
  uffdio_zeropage fill{{page, page_bytes}};
  if (ioctl(faults_.get(), UFFDIO_ZEROPAGE, &fill) != 0)
    ioctl(faults_.get(), UFFDIO_WAKE, &fill.range);
}

}  // namespace freeflow::router
