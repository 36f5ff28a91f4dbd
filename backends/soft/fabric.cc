#include "backends/soft/fabric.h"

#include <utility>

namespace freeflow::soft {

Fabric::Fabric(std::vector<std::function<void()>> wakers) {
  for (std::function<void()>& wake : wakers) {
    ports_.push_back(std::make_unique<Port>());
    ports_.back()->wake = std::move(wake);
    ports_.back()->address = AddressOf(ports_.size() - 1);
  }
}

nic::Address Fabric::AddressOf(uint32_t port) { return {.lid = static_cast<uint16_t>(port + 1)}; }

std::optional<uint32_t> Fabric::PortAt(const nic::Address& address) const {
  if (const uint32_t port = address.lid - 1U; port < ports_.size())
    return address == AddressAt(port) ? std::optional(port) : std::nullopt;
  for (uint32_t port = 0; address.lid == 0 && port < ports_.size(); ++port) {
    if (address == AddressAt(port)) return port;
  }
  return std::nullopt;
}

void Fabric::Send(uint32_t port, Mail mail) {
  Port& to = *ports_[port];
  bool had_mail = false;
  {
    const std::lock_guard lock(to.mutex);
    if (mail.kind == Mail::Kind::kDatagram && to.mail.size() >= kMaxUnreadDatagrams) return;
    to.mail.push_back(std::move(mail));
    had_mail = to.has_mail.exchange(true);
  }
  if (!had_mail) to.wake();
}

void Fabric::Collect(uint32_t port, std::vector<Mail>& mail) {
  Port& at = *ports_[port];
  const std::lock_guard lock(at.mutex);
  at.mail.swap(mail);
  at.has_mail.store(false);
}

}  // namespace freeflow::soft
