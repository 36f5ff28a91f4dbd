// A connection over the hosts' own TCP stacks.
#pragma once

#include "backends/sim/edge/tcp_stacks.h"
#include "sim/engine/byte_stream.h"

namespace freeflow::sim {

class TcpCarrier final : public ByteStream {
 public:
  TcpCarrier(const Scenario& scenario, uint32_t index, Listener& listener, roce::TcpStacks& stacks,
             roce::Clock& clock)
      : ByteStream(scenario, index, listener), busy_(clock, [] {}) {
    const Connection& connection = scenario.connections[index];
    stream_ = stacks.Open(
        scenario.containers[connection.from].host, scenario.containers[connection.to].host,
        connection.lane,
        {[this](uint32_t bytes) { OnArrived(bytes); }, [this] { Close(outcome::kReset); }});
    if (!stream_) Close(outcome::kRefused);
    busy_.Set(2 * kLongestTime);
  }

 private:
  void Write(uint64_t bytes) override { stream_->Write(bytes); }

  // ns-3's timers are no alarms. Without this one, a wait for them would look like a stall.
  roce::Alarm busy_;
  std::unique_ptr<roce::TcpStream> stream_;
};

}  // namespace freeflow::sim
