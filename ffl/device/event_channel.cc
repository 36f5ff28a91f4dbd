#include "ffl/device/event_channel.h"

#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "ffl/runtime/syscall.h"

namespace freeflow::ffl {

EventChannel::EventChannel(int reading_end, int writing_end, size_t record_bytes)
    : reading_end_(reading_end), record_bytes_(record_bytes) {
  writing_end_.Adopt(writing_end);
}

std::vector<std::byte> EventChannel::Read(int flags, size_t most) const {
  int waiting = 0;
  Syscall(SYS_ioctl, reading_end_, FIONREAD, &waiting);
  std::vector<std::byte> records(std::min<size_t>(waiting, most));
  if (records.empty()) return records;
  const int64_t size =
      Syscall(SYS_recvfrom, reading_end_, records.data(), records.size(), flags | MSG_DONTWAIT);
  records.resize(std::max<int64_t>(size, 0));
  return records;
}

void EventChannel::Append(std::span<const std::byte> records) {
  std::vector<std::byte> unsent(records.begin(), records.end());
  while (!unsent.empty()) {
    const int64_t size = Syscall(SYS_sendto, writing_end_.get(), unsent.data(), unsent.size(),
                                 MSG_DONTWAIT | MSG_NOSIGNAL);
    if (size > 0) {
      unsent.erase(unsent.begin(), unsent.begin() + size);
      continue;
    }
    // A socket is full after a few hundred single records. Sent together, they take far less room.
    if (size != -EAGAIN) return;
    const std::vector<std::byte> queued = Read(0);
    unsent.insert(unsent.begin(), queued.begin(), queued.end());
  }
}

uint32_t EventChannel::Withdraw(uint64_t cookie) {
  const auto matches = [&](const std::vector<std::byte>& records, size_t at) {
    return std::memcmp(&records[at], &cookie, sizeof cookie) == 0;
  };
  const std::vector<std::byte> seen = Read(MSG_PEEK);
  size_t end = seen.size();
  while (end != 0 && !matches(seen, end - record_bytes_)) end -= record_bytes_;
  if (end == 0) return 0;

  // An ended channel takes nothing back, so there the events before the last match are lost.
  const std::vector<std::byte> taken = Read(0, ended_ ? end : SIZE_MAX);
  std::vector<std::byte> kept;
  for (size_t at = 0; at < taken.size(); at += record_bytes_) {
    if (!matches(taken, at)) kept.insert(kept.end(), &taken[at], &taken[at] + record_bytes_);
  }
  Append(kept);
  return static_cast<uint32_t>((taken.size() - kept.size()) / record_bytes_);
}

void EventChannel::End() {
  ended_ = true;
  Syscall(SYS_shutdown, writing_end_.get(), SHUT_WR);
}

}  // namespace freeflow::ffl
