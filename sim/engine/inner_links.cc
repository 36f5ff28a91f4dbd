#include "sim/engine/inner_links.h"

#include "sim/engine/byte_stream.h"

namespace freeflow::sim {
namespace {

constexpr uint64_t kChunkBytes = 256 << 10;

class InnerCarrier final : public ByteStream {
 public:
  using Direction = InnerLinks::Direction;

  InnerCarrier(const Scenario& scenario, uint32_t connection, Listener& listener,
               roce::Clock& clock, Direction& up, Direction& down)
      : ByteStream(scenario, connection, listener), clock_(clock), up_(up), down_(down) {}

 private:
  void Write(uint64_t /*bytes*/) override { SendChunk(); }

  // Returns when the chunk starts to leave.
  Picos Occupy(Direction& direction, Picos earliest) const {
    const Picos start = std::max(earliest, direction.free_at);
    const Picos time = roce::TimeToSend(chunk_bytes_, static_cast<double>(direction.link.bits));
    direction.free_at = start + time;
    direction.counters.sent_bytes += chunk_bytes_;
    direction.counters.busy += time;
    return start;
  }

  // Within a flow, the next chunk does not wait for this one's flight.
  void SendChunk() {
    if (chunk_bytes_ != 0 || LeftOfFirstFlow() == 0) return;
    chunk_bytes_ = std::min(LeftOfFirstFlow(), kChunkBytes);
    Occupy(down_, Occupy(up_, clock_.now()));
    const bool ends_flow = chunk_bytes_ == LeftOfFirstFlow();
    done_.Set(std::max(up_.free_at, down_.free_at) +
              (ends_flow ? up_.link.delay + down_.link.delay : Picos{}));
  }

  roce::Clock& clock_;
  Direction& up_;
  Direction& down_;
  uint64_t chunk_bytes_ = 0;  // under way
  roce::Alarm done_{clock_, [this] {
                      OnArrived(std::exchange(chunk_bytes_, 0));
                      SendChunk();
                    }};
};

}  // namespace

InnerLinks::InnerLinks(const Scenario& scenario, roce::Clock& clock)
    : scenario_(scenario), clock_(clock) {
  for (const roce::Link& link : scenario.topology.inner_links) {
    directions_.push_back({link});
    directions_.push_back({{link.b, link.a, link.bits, link.delay}});
  }
}

std::unique_ptr<Carrier> InnerLinks::Open(uint32_t connection, Carrier::Listener& listener) {
  const InnerPath& path = *scenario_.connections[connection].inner;
  return std::make_unique<InnerCarrier>(scenario_, connection, listener, clock_,
                                        directions_[2 * size_t{path.up}],
                                        directions_[2 * size_t{path.down} + 1]);
}

}  // namespace freeflow::sim
