#include "tools/freeflow/vm/proxy/router_calls.h"

#include "ffo/base/os/packet_socket.h"
#include "tools/freeflow/vm/link/packets.h"

namespace freeflow::vm {

void RouterCalls::Batch::Add(const abi::Request& request, const GuestMemory& memory, int ram) {
  if (memory.runs.empty()) return packets.push_back({PacketOf(request)});
  const bool is_region = std::holds_alternative<abi::RegisterMemory>(request) ||
                         std::holds_alternative<abi::ReturnRegion>(request);
  abi::GatherPages gather{memory.length, static_cast<uint32_t>(memory.runs.size()), !is_region, 1};
  std::vector<abi::Extent> extents;
  for (const Run& run : memory.runs) {
    extents.push_back({run.offset, run.length, 0, abi::ExtentKind::kFile});
    if (extents.size() < abi::kMaxExtents && &run != &memory.runs.back()) continue;
    packets.push_back({PacketOf(gather, extents), ram});
    gather.is_first = 0;
    extents.clear();
  }
  const abi::Extent whole{memory.origin, memory.length, 0, abi::ExtentKind::kGathered};
  packets.push_back({PacketOf(request, {&whole, 1})});
}

std::unique_ptr<RouterCalls> RouterCalls::Connect(EventLoop& loop,
                                                  const std::filesystem::path& socket,
                                                  std::function<void()> on_closed) {
  Result<os::UniqueFd> connection = os::Connect(socket);
  if (!connection) return nullptr;
  auto calls = std::make_unique<RouterCalls>();
  calls->on_closed_ = std::move(on_closed);
  calls->watch_ = loop.Add(std::move(*connection), [self = calls.get()] { self->OnReadable(); });
  return calls->watch_ ? std::move(calls) : nullptr;
}

void RouterCalls::Call(Batch batch) {
  if (is_closed()) return;
  batches_.push_back(std::move(batch));
  if (batches_.size() == 1) SendNext();
}

void RouterCalls::HangUp() {
  if (!is_closed()) shutdown(watch_->fd(), SHUT_WR);
}

// A router that has hung up may have said why, so a failure shows only in what is read.
void RouterCalls::SendNext() {
  std::deque<Packet>& packets = batches_.front().packets;
  const Packet& packet = packets.front();
  if (!os::SendPacket(watch_->fd(), std::as_bytes(std::span(packet.bytes)),
                      {&packet.descriptor, packet.descriptor < 0 ? 0U : 1U}))
    HangUp();
  packets.pop_front();
}

void RouterCalls::OnReadable() {
  std::array<std::byte, std::max(sizeof(abi::Reply), sizeof(abi::ObjectList))> buffer;
  os::Packet packet = os::ReceivePacket(watch_->fd(), buffer);
  if (packet.kind == os::Packet::Kind::kClosed) {
    watch_.reset();
    batches_.clear();
    return std::exchange(on_closed_, nullptr)();
  }
  if (packet.kind == os::Packet::Kind::kNothingYet || batches_.empty()) return;
  const std::string_view reply(reinterpret_cast<const char*>(packet.bytes.data()),
                               packet.bytes.size());
  if (IsSuccess(reply) && !batches_.front().packets.empty()) return SendNext();
  const Done done = std::move(batches_.front().done);
  batches_.pop_front();
  if (!batches_.empty()) SendNext();
  if (done) done(reply, std::move(packet.descriptors));
}

}  // namespace freeflow::vm
