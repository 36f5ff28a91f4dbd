#include "ffl/device/event_channel.h"

#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <set>
#include <string_view>

#include "ffl/runtime/syscall.h"

namespace freeflow::ffl {
namespace {

// The kernel doubles it, up to twice net.core.wmem_max. That holds an event of each CQ.
constexpr int kFullChannelBytes = 256 << 10;

uint64_t CookieAt(std::span<const std::byte> records, size_t at) {
  uint64_t cookie = 0;
  std::memcpy(&cookie, &records[at], sizeof cookie);
  return cookie;
}

}  // namespace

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

bool EventChannel::Send(std::vector<std::byte>& unsent) const {
  while (!unsent.empty()) {
    const int64_t size = Syscall(SYS_sendto, writing_end_.get(), unsent.data(), unsent.size(),
                                 MSG_DONTWAIT | MSG_NOSIGNAL);
    if (size <= 0) return size != -EAGAIN;
    unsent.erase(unsent.begin(), unsent.begin() + size);
  }
  return true;
}

void EventChannel::TakeBack(std::vector<std::byte>& unsent) const {
  const std::vector<std::byte> queued = Read(0);
  unsent.insert(unsent.begin(), queued.begin(), queued.end());
}

void EventChannel::DropRepeats(std::vector<std::byte>& records) {
  std::set<std::string_view> seen;
  std::vector<std::byte> kept;
  for (size_t at = 0; at < records.size(); at += record_bytes_) {
    if (seen.emplace(reinterpret_cast<const char*>(&records[at]), record_bytes_).second) {
      kept.insert(kept.end(), &records[at], &records[at] + record_bytes_);
    } else {
      ++dropped_[CookieAt(records, at)];
    }
  }
  records = std::move(kept);
}

void EventChannel::Append(std::span<const std::byte> records) {
  std::vector<std::byte> unsent(records.begin(), records.end());
  if (Send(unsent)) return;
  // A socket is full after a few hundred single records. Sent together, they take far less room.
  TakeBack(unsent);
  if (Send(unsent)) return;
  // The program reads no events. One of each kind for each object will still wake it.
  TakeBack(unsent);
  DropRepeats(unsent);
  Syscall(SYS_setsockopt, writing_end_.get(), SOL_SOCKET, SO_SNDBUF, &kFullChannelBytes,
          sizeof kFullChannelBytes);
  if (Send(unsent)) return;
  for (size_t at = 0; at + record_bytes_ <= unsent.size(); at += record_bytes_)
    ++dropped_[CookieAt(unsent, at)];
}

uint32_t EventChannel::Withdraw(uint64_t cookie) {
  const auto dropped = dropped_.extract(cookie);
  const uint32_t never_readable = dropped ? dropped.mapped() : 0;
  const std::vector<std::byte> seen = Read(MSG_PEEK);
  size_t end = seen.size();
  while (end != 0 && CookieAt(seen, end - record_bytes_) != cookie) end -= record_bytes_;
  if (end == 0) return never_readable;

  // An ended channel takes nothing back, so there the events before the last match are lost.
  const std::vector<std::byte> taken = Read(0, ended_ ? end : SIZE_MAX);
  std::vector<std::byte> kept;
  for (size_t at = 0; at < taken.size(); at += record_bytes_) {
    if (CookieAt(taken, at) != cookie)
      kept.insert(kept.end(), &taken[at], &taken[at] + record_bytes_);
  }
  Append(kept);
  return never_readable + static_cast<uint32_t>((taken.size() - kept.size()) / record_bytes_);
}

void EventChannel::End() {
  ended_ = true;
  Syscall(SYS_shutdown, writing_end_.get(), SHUT_WR);
}

}  // namespace freeflow::ffl
