#include "ffr/migration/handover_link.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "ffo/base/os/packet_socket.h"

namespace freeflow::router {
namespace {

constexpr int kMessageTimeoutMs = 10'000;

bool ReadBody(int file, std::string& body) {
  struct stat status{};
  if (fstat(file, &status) != 0) return false;
  body.resize(status.st_size);
  return pread(file, body.data(), body.size(), 0) == status.st_size;
}

}  // namespace

HandoverLink::HandoverLink(std::unique_ptr<EventLoop::Watch> watch,
                           std::function<void(Packet)> on_packet)
    : watch_(std::move(watch)) {
  watch_->SetHandler([this, on_packet = std::move(on_packet)] {
    Packet received{kClosed};
    std::array<std::byte, 2> head{};
    os::Packet packet = os::ReceivePacket(watch_->fd(), head);
    if (packet.kind == os::Packet::Kind::kNothingYet) return;
    if (packet.descriptors.empty() || !ReadBody(packet.descriptors[0].get(), received.body)) {
      Close();
    } else {
      received.kind = std::to_integer<uint8_t>(head[0]);
      received.shard = std::to_integer<uint8_t>(head[1]);
      if (packet.descriptors.size() > 1) received.descriptor = std::move(packet.descriptors[1]);
    }
    on_packet(std::move(received));
  });
}

void HandoverLink::Send(uint8_t kind, const std::string& body, uint8_t shard,
                        int descriptor) const {
  if (!watch_) return;
  const os::UniqueFd file(memfd_create("freeflow-handover", MFD_CLOEXEC));
  const std::array descriptors = {file.get(), descriptor};
  if (file.get() < 0 || write(file.get(), body.data(), body.size()) != std::ssize(body) ||
      !os::SendPacket(watch_->fd(), std::array{std::byte{kind}, std::byte{shard}},
                      std::span(descriptors).first(descriptor < 0 ? 1 : 2)))
    shutdown(watch_->fd(), SHUT_RDWR);
}

void HandoverLink::AwaitPacket() const {
  pollfd waiting{watch_->fd(), POLLIN, 0};
  poll(&waiting, 1, kMessageTimeoutMs);
}

}  // namespace freeflow::router
