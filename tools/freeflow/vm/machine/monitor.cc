#include "tools/freeflow/vm/machine/monitor.h"

#include <sys/socket.h>

#include <array>

namespace freeflow::vm {
namespace {

using nlohmann::json;

Failure QemuHasGone() { return {"QEMU has ended", ESRCH}; }

}  // namespace

std::optional<json> Monitor::Receive(int flags) {
  while (unread_.find('\n') == std::string::npos) {
    std::array<char, 4096> bytes;
    const ssize_t size = TEMP_FAILURE_RETRY(recv(socket_.get(), bytes.data(), bytes.size(), flags));
    if (size == 0 || (size < 0 && errno != EAGAIN)) socket_.Close();
    if (size <= 0) return std::nullopt;
    unread_.append(bytes.data(), size);
  }
  const size_t length = unread_.find('\n') + 1;
  json message = json::parse(unread_.substr(0, length), nullptr, /*allow_exceptions=*/false);
  unread_.erase(0, length);
  return message;
}

Result<json> Monitor::Call(const std::string& command, const json& arguments) {
  const std::string line = json{{"execute", command}, {"arguments", arguments}}.dump();
  send(socket_.get(), line.data(), line.size(), MSG_NOSIGNAL);
  while (const std::optional<json> message = Receive(0)) {
    if (message->contains("return")) return message->at("return");
    if (message->contains("error"))
      return Failure{"QEMU refuses " + command + ": " + message->at("error").value("desc", "")};
    if (message->contains("event")) events_.push_back(*message);
  }
  return QemuHasGone();
}

Result<> Monitor::AwaitEvent(const std::string& name) {
  for (;; events_.pop_front()) {
    if (events_.empty()) {
      const std::optional<json> message = Receive(0);
      if (!message) return QemuHasGone();
      events_.push_back(*message);
    }
    if (events_.front().value("event", "") == name) return {};
  }
}

std::optional<json> Monitor::TakeEvent() {
  if (events_.empty()) return Receive(MSG_DONTWAIT);
  json event = std::move(events_.front());
  events_.pop_front();
  return event;
}

}  // namespace freeflow::vm
