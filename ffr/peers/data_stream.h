// A soft NIC's stream to another host: a TCP connection on which both routers have shown the token,
// and which then carries the NIC's bytes, encrypted unless there are no keys.
#pragma once

#include "backends/soft/soft_nic.h"
#include "ffr/loop/event_loop.h"
#include "ffr/peers/sealed_stream.h"
#include "ffr/peers/tcp.h"

namespace freeflow::router {

// The NIC uses it for as long as it exists. The other arguments outlive it.
class DataStream final : public soft::Stream {
 public:
  // `in_use` is set whenever bytes move.
  DataStream(soft::NetworkNic& nic, const nic::Address& peer, EventLoop::Watch& watch,
             StallWatch& stalls, bool& in_use, const std::optional<DataKeys>& keys);
  ~DataStream();
  DataStream(const DataStream&) = delete;
  DataStream& operator=(const DataStream&) = delete;

  // For the watch's handler. A failure if the connection has ended.
  Result<> OnReady();

 private:
  size_t Write(std::span<const std::span<const std::byte>> pieces) override;
  size_t Read(std::span<std::byte> room) override;
  void OnRejected() override {
    End("it broke the protocol; run one version of FreeFlow on all hosts");
  }

  size_t Count(ssize_t result);
  void End(const std::string& why);

  soft::NetworkNic& nic_;
  nic::Address peer_;
  EventLoop::Watch& watch_;
  StallWatch& stalls_;
  bool& in_use_;
  Result<> health_;
  std::optional<SealedStream> sealed_;
};

}  // namespace freeflow::router
