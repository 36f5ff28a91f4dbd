#include "ffr/peers/data_stream.h"

#include <sys/socket.h>

namespace freeflow::router {

DataStream::DataStream(soft::NetworkNic& nic, const nic::Address& peer, EventLoop::Watch& watch,
                       StallWatch& stalls, bool& in_use, const std::optional<DataKeys>& keys)
    : nic_(nic), peer_(peer), watch_(watch), stalls_(stalls), in_use_(in_use) {
  soft::Stream* stream = this;
  if (keys)
    stream = &sealed_.emplace(*stream, *keys, [this] { End("its data was altered on the way"); });
  nic_.Attach(peer_, stream);
}

DataStream::~DataStream() { nic_.Attach(peer_, nullptr); }

Result<> DataStream::OnReady() {
  if (health_ && sealed_) sealed_->Flush();
  if (health_) nic_.OnReady(peer_);
  return health_;
}

size_t DataStream::Write(std::span<const std::span<const std::byte>> pieces) {
  std::array<iovec, kMaxPieces> vectors;
  size_t total = 0;
  for (size_t i = 0; i < pieces.size(); ++i) {
    vectors[i] = {const_cast<std::byte*>(pieces[i].data()), pieces[i].size()};
    total += pieces[i].size();
  }
  const msghdr message{.msg_iov = vectors.data(), .msg_iovlen = pieces.size()};
  const size_t taken = Count(sendmsg(watch_.fd(), &message, MSG_NOSIGNAL));
  stalls_.OnWrite();
  watch_.WatchForRoom(taken != total);
  return taken;
}

size_t DataStream::Read(std::span<std::byte> room) {
  const ssize_t result = recv(watch_.fd(), room.data(), room.size(), 0);
  if (result == 0) End("it closed the connection");
  return Count(result);
}

size_t DataStream::Count(ssize_t result) {
  // EFAULT comes of a hole in a container's memory (hole_guard.h). The NIC then copies those bytes.
  if (result < 0 && errno != EAGAIN && errno != EINTR && errno != EFAULT)
    End(std::generic_category().message(errno));
  in_use_ = in_use_ || result > 0;
  return std::max<ssize_t>(result, 0);
}

// This is inside a call from the NIC. The event loop reports the socket that is shut.
void DataStream::End(const std::string& why) {
  if (health_) health_ = Failure{why};
  shutdown(watch_.fd(), SHUT_RDWR);
}

}  // namespace freeflow::router
