#include "tools/freeflow/vm/link/wire.h"

#include <fcntl.h>

#include <array>

namespace freeflow::vm {

Wire::Wire(EventLoop& loop, os::UniqueFd stream, std::function<void(std::string_view)> on_frame,
           std::function<void()> on_closed)
    : on_frame_(std::move(on_frame)), on_closed_(std::move(on_closed)) {
  fcntl(stream.get(), F_SETFL, O_NONBLOCK);
  watch_ = loop.Add(std::move(stream), [this] { OnReady(); });
  if (!watch_) loop.Soon(on_closed_);
}

void Wire::Send(const google::protobuf::MessageLite& frame) {
  const bool is_waiting = unsent_bytes() != 0;
  AppendFrame(frame.SerializeAsString(), outbox_);
  if (!is_waiting) Flush();
}

void Wire::DropUnsent() {
  outbox_.clear();
  sent_ = 0;
}

void Wire::Flush() {
  if (!watch_) return DropUnsent();
  for (ssize_t size = 1; size > 0 && unsent_bytes() != 0; sent_ += std::max<ssize_t>(size, 0))
    size = write(watch_->fd(), &outbox_[sent_], unsent_bytes());
  if (sent_ >= unsent_bytes()) outbox_.erase(0, std::exchange(sent_, 0));
  watch_->WatchForRoom(unsent_bytes() != 0);
}

void Wire::OnReady() {
  Flush();
  std::array<char, 65536> bytes;
  const ssize_t size = read(watch_->fd(), bytes.data(), bytes.size());
  if (size > 0) return deframer_.Feed({bytes.data(), static_cast<size_t>(size)}, on_frame_);
  if (size < 0 && (errno == EAGAIN || errno == EINTR)) return;
  watch_.reset();
  on_closed_();
}

void RunUntil(EventLoop& loop, const std::function<bool()>& is_done) {
  while (!is_done()) {
    loop.WaitUntil(kNever);
    loop.Dispatch();
    loop.RunSoon();
  }
}

}  // namespace freeflow::vm
