#include "sim/engine/copier.h"

#include <algorithm>
#include <utility>

#include "sim/engine/conveyor.h"

namespace freeflow::sim {
namespace {

constexpr uint32_t kCopyMessageBytes = 1 << 20;
constexpr uint32_t kCopyDepth = 16;

// Only the amount matters, so all messages use the same bytes.
QueueEnd::Shape CopyShape(const Scenario& scenario, uint32_t connection, bool writes) {
  return {.region = NewRegion(kCopyMessageBytes, scenario.fabric.carries_bytes),
          .address = uint64_t{connection} << Conveyor::kAddressBits,
          .access = access_flag::kAll,
          .sends = writes ? kCopyDepth : 1,
          .receives = 1,
          .cookie = uint64_t{connection} << 1 | !writes};
}

// `then` gets the first error, when this has been called twice.
QueueEnd::Done AfterTwo(QueueEnd::Done then) {
  return [then = std::move(then), first = std::make_shared<std::optional<int>>()](int error) {
    if (*first) return then(**first != 0 ? **first : error);
    *first = error;
  };
}

}  // namespace

Copier::Copier(Cluster& cluster, uint32_t connection, Node from, Node to, Done opened)
    : scenario_(cluster.scenario),
      from_(scenario_.containers[scenario_.copiers.at(from)].address),
      to_(scenario_.containers[scenario_.copiers.at(to)].address),
      writer_(cluster.program(scenario_.copiers.at(from)), CopyShape(scenario_, connection, true)),
      target_(cluster.program(scenario_.copiers.at(to)), CopyShape(scenario_, connection, false)),
      done_(std::move(opened)) {
  const QueueEnd::Done created = AfterTwo([this](int error) { Connect(error); });
  writer_.Create(created);
  target_.Create(created);
}

void Copier::Connect(int error) {
  const auto finish = [this](int result) {
    std::exchange(done_, nullptr)(result == 0 ? std::string_view() : outcome::OfError(result));
  };
  if (error != 0) return finish(error);
  const QueueEnd::Done connected = AfterTwo(finish);
  writer_.Connect(to_, target_, scenario_.ack_timeout, connected);
  target_.Connect(from_, writer_, scenario_.ack_timeout, connected);
}

void Copier::Copy(uint64_t bytes, Done done) {
  unposted_bytes_ = bytes;
  done_ = std::move(done);
  Post();
}

void Copier::Post() {
  for (; unposted_bytes_ != 0 && messages_ < kCopyDepth; ++messages_) {
    const uint32_t length = std::min<uint64_t>(unposted_bytes_, kCopyMessageBytes);
    unposted_bytes_ -= length;
    writer_.PostSend(Opcode::kWrite, /*id=*/length, 0, length, target_);
  }
  if (messages_ == 0) std::exchange(done_, nullptr)({});
}

void Copier::OnCompletions() {
  if (!done_ || messages_ == 0) return;
  while (const std::optional<abi::WorkCompletion> completion = writer_.Poll()) {
    if (completion->status != 0)
      return std::exchange(done_, nullptr)(kStatusNames.at(completion->status));
    copied_bytes_ += completion->request_id;
    --messages_;
  }
  Post();
}

void Copier::Close(const std::function<void()>& closed) {
  done_ = nullptr;
  const QueueEnd::Done destroyed = AfterTwo([closed](int /*error*/) { closed(); });
  writer_.Destroy(destroyed);
  target_.Destroy(destroyed);
}

}  // namespace freeflow::sim
