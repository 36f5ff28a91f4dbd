#include "sim/engine/conveyor.h"

#include <algorithm>

#include "backends/sim/fabric/random.h"

namespace freeflow::sim {
namespace {

// Each message that is under way has a place of its own, if its bytes are real.
uint64_t RealBytesOf(const Scenario& scenario, const Connection& connection) {
  const uint64_t places =
      scenario.fabric.carries_bytes ? scenario.workloads[connection.workload].depth : 0;
  return places * connection.message_bytes;
}

std::byte ByteOf(uint64_t message, uint32_t offset) {
  return static_cast<std::byte>(roce::Mix(static_cast<uint32_t>(message), offset));
}

}  // namespace

uint64_t Conveyor::CostOf(const Scenario& scenario, uint32_t connection) {
  const Connection& of = scenario.connections[connection];
  return 12'000 + 400 * scenario.workloads[of.workload].depth + 2 * RealBytesOf(scenario, of);
}

Conveyor::Conveyor(Cluster& cluster, uint32_t connection, Listener& listener)
    : scenario_(cluster.scenario),
      index_(connection),
      listener_(listener),
      poster_(cluster.program(connection_.from), ShapeOf(true)),
      peer_(cluster.program(connection_.to), ShapeOf(false)) {
  const QueueEnd::Done done = AfterBoth(&Conveyor::Connect);
  poster_.Create(done);
  peer_.Create(done);
}

QueueEnd::Shape Conveyor::ShapeOf(bool posts) const {
  const uint64_t real_bytes = RealBytesOf(scenario_, connection_);
  const bool is_written = posts == (workload_.opcode == Opcode::kRead);
  return {.region =
              NewRegion(real_bytes != 0 ? real_bytes : connection_.message_bytes, real_bytes != 0),
          .address = uint64_t{index_} << kAddressBits,
          .access = is_written ? access_flag::kAll : access_flag::kRemoteRead,
          .sends = posts ? workload_.depth : 1,
          .receives = !posts && workload_.opcode == Opcode::kSend ? workload_.depth : 1,
          .cookie = uint64_t{index_} << 1 | !posts,
          .lane = connection_.lane};
}

uint64_t Conveyor::OffsetOf(uint64_t message) const {
  return scenario_.fabric.carries_bytes ? message % workload_.depth * connection_.message_bytes : 0;
}

QueueEnd::Done Conveyor::AfterBoth(void (Conveyor::*next)()) {
  busy_ends_ = 2;
  return [this, next](int error) {
    if (error != 0) Close(outcome::OfError(error));
    if (--busy_ends_ == 0) closed_.empty() ? (this->*next)() : Destroy();
  };
}

void Conveyor::Connect() {
  const QueueEnd::Done done = AfterBoth(&Conveyor::Begin);
  poster_.Connect(scenario_.containers[connection_.to].address, peer_, scenario_.ack_timeout, done);
  peer_.Connect(scenario_.containers[connection_.from].address, poster_, scenario_.ack_timeout,
                done);
}

void Conveyor::Begin() {
  open_ = true;
  Post();
}

// When it has been destroyed, this is called once more.
void Conveyor::Destroy() {
  if (std::exchange(destroying_, true)) return listener_.OnClosed(index_);
  const QueueEnd::Done done = AfterBoth(&Conveyor::Destroy);
  poster_.Destroy(done);
  peer_.Destroy(done);
}

void Conveyor::Close(std::string_view how) {
  if (!closed_.empty()) return;
  closed_ = how;
  if (std::exchange(open_, false)) Destroy();
  for (const uint32_t flow : std::exchange(flows_, {})) listener_.OnFlowEnded(flow, how);
}

void Conveyor::Add(uint32_t flow) {
  if (!closed_.empty()) return listener_.OnFlowEnded(flow, closed_);
  flows_.push_back(flow);
  Post();
}

void Conveyor::Post() {
  if (!open_) return;
  if (workload_.opcode == Opcode::kSend && !peer_.MustWait()) {
    for (; receives_posted_ - received_ < workload_.depth; ++receives_posted_)
      peer_.PostReceive(receives_posted_, OffsetOf(receives_posted_), connection_.message_bytes);
  }
  if (poster_.MustWait()) return;
  for (; flows_posted_ < flows_.size() && posted_ - completed_ < workload_.depth; ++posted_) {
    const uint64_t left = scenario_.flows[flows_[flows_posted_]].bytes - bytes_posted_;
    const auto length = static_cast<uint32_t>(std::min<uint64_t>(left, connection_.message_bytes));
    messages_[posted_ % workload_.depth] = {length, length == left};
    flows_posted_ += length == left;
    bytes_posted_ = length == left ? 0 : bytes_posted_ + length;
    std::byte* source =
        (workload_.opcode == Opcode::kRead ? peer_ : poster_).data() + OffsetOf(posted_);
    for (uint32_t i = 0; scenario_.fabric.carries_bytes && i < length; ++i)
      source[i] = ByteOf(posted_, i);
    poster_.PostSend(workload_.opcode, posted_, OffsetOf(posted_), length, peer_);
  }
}

void Conveyor::OnSent(const abi::WorkCompletion& completion) {
  if (completion.status != 0) return Close(kStatusNames.at(completion.status));
  const uint64_t number = completed_++;
  if (completion.request_id != number || number == posted_) return Close(outcome::kCorrupt);
  const Message message = messages_[number % workload_.depth];
  const std::byte* target =
      (workload_.opcode == Opcode::kRead ? poster_ : peer_).data() + OffsetOf(number);
  for (uint32_t i = 0; scenario_.fabric.carries_bytes && i < message.length; ++i) {
    if (target[i] != ByteOf(number, i)) return Close(outcome::kCorrupt);
  }
  if (!message.ends_flow) return;
  const uint32_t flow = flows_.front();
  flows_.pop_front();
  --flows_posted_;
  listener_.OnFlowEnded(flow, outcome::kFinished);
}

void Conveyor::OnReceived(const abi::WorkCompletion& completion) {
  const uint64_t number = received_++;
  if (completion.request_id != number || number == posted_) Close(outcome::kCorrupt);
}

void Conveyor::OnCompletions(uint64_t cookie) {
  QueueEnd& end = cookie % 2 == 0 ? poster_ : peer_;
  while (const std::optional<abi::WorkCompletion> completion = open_ ? end.Poll() : std::nullopt) {
    if (&end == &poster_) {
      OnSent(*completion);
    } else if (completion->status == 0) {
      OnReceived(*completion);
    }
  }
  Post();
}

}  // namespace freeflow::sim
