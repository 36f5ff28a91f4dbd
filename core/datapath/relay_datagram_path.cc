#include "core/datapath/relay_datagram_path.h"

#include <algorithm>
#include <array>
#include <memory>
#include <utility>

#include "core/device/keys.h"

namespace freeflow {
namespace {

using Parts = std::array<RegionPart, abi::kMaxSges>;

// Empty if a key is bad.
std::span<const RegionPart> LocateAll(LkeyScope& keys, std::span<const abi::Sge> list,
                                      uint32_t rights, Parts& parts) {
  for (size_t i = 0; i < list.size(); ++i) {
    const Region* region = CheckSge(keys, {list[i]}, rights);
    if (region == nullptr) return {};
    const SharedMemory& memory = region->memory;
    const uint64_t offset = list[i].address - region->creation.address;
    parts[i] = {memory.relayed == nullptr ? memory.data + offset : nullptr, memory.loss,
                memory.relayed, offset, list[i].length};
  }
  return std::span(parts).first(list.size());
}

std::span<const RegionPart> LocateTargets(QueuePair& qp, std::span<const abi::Sge> list,
                                          Parts& parts) {
  ReceiveQueue& receive = qp.ReceivesInUse();
  return LocateAll(receive.keys, list, access_flag::kLocalWrite, parts);
}

RelayedDatagrams& RelayedOf(QueuePair& qp) {
  if (!qp.relayed) qp.relayed = std::make_unique<RelayedDatagrams>();
  return *qp.relayed;
}

}  // namespace

RelayDatagramPath::RelayDatagramPath(Runtime& runtime, Registry& registry, SendPoller& poller,
                                     CompletionWriter& completions)
    : runtime_(runtime), registry_(registry), poller_(poller), completions_(completions) {}

void RelayDatagramPath::ContinueReceives(QueuePair& qp) {
  RelayedDatagrams& relayed = *qp.relayed;
  while (!relayed.receives.empty()) {
    RelayedDatagrams::Receive& first = relayed.receives.front();
    if (first.copy) {
      Parts parts;
      const auto progress = first.copy->Write(LocateTargets(qp, first.list, parts), 0);
      if (progress == RelayedCopy::Progress::kWaiting) return;
      if (progress == RelayedCopy::Progress::kFailed)
        first.outcome.status = Status::kLocalProtection;
    }
    const RelayedDatagrams::Receive done = std::move(first);
    relayed.receives.pop_front();
    completions_.CompleteReceive(qp, done.outcome, done.source);
  }
  if (relayed.when_idle) runtime_.Defer(std::exchange(relayed.when_idle, nullptr));
}

std::function<void()> RelayDatagramPath::ContinueLater(const QueuePair& qp) {
  return [this, flow = qp.flow] {
    runtime_.Defer([this, flow] {
      QueuePair* qp = registry_.QpOf(flow);
      if (qp == nullptr || !qp->relayed) return;
      ContinueReceives(*qp);
      poller_.Unblock(*qp);
    });
  };
}

std::optional<Status> RelayDatagramPath::GatherByRelay(QueuePair& qp,
                                                       std::span<const abi::Sge> list,
                                                       std::span<std::byte> to) {
  Parts room;
  const std::span<const RegionPart> parts = LocateAll(qp.send.keys, list, 0, room);
  Relay* relay = RelayOf(parts);
  if (relay == nullptr) return Status::kLocalProtection;
  std::unique_ptr<RelayedCopy>& copy = RelayedOf(qp).send;
  if (!copy || copy->bytes().size() != to.size()) {
    copy = RelayedCopy::Create(*relay, Relay::Role::kRequester, to.size(), ContinueLater(qp));
  }
  if (!copy) return std::nullopt;  // it asks again in its next turn
  const RelayedCopy::Progress progress = copy->Read(parts, 0);
  if (progress == RelayedCopy::Progress::kWaiting) return std::nullopt;
  std::ranges::copy(copy->bytes(), to.begin());
  copy.reset();
  return progress == RelayedCopy::Progress::kDone ? Status::kSuccess : Status::kLocalProtection;
}

bool RelayDatagramPath::ScatterByRelay(QueuePair& qp, std::span<const abi::Sge> list,
                                       std::span<const std::byte> grh,
                                       std::span<const std::byte> payload,
                                       const nic::Completion& outcome, Sender source) {
  Parts parts;
  std::unique_ptr<RelayedCopy> copy =
      RelayedCopy::Create(*RelayOf(LocateTargets(qp, list, parts)), Relay::Role::kResponder,
                          grh.size() + payload.size(), ContinueLater(qp));
  if (!copy) return false;
  std::ranges::copy(payload, std::ranges::copy(grh, copy->bytes().begin()).out);
  CompleteBehindRelayed(qp, outcome, source);
  RelayedDatagrams::Receive& receive = qp.relayed->receives.back();
  receive.copy = std::move(copy);
  receive.list.assign(list.begin(), list.end());
  ContinueReceives(qp);
  return true;
}

void RelayDatagramPath::CompleteBehindRelayed(QueuePair& qp, const nic::Completion& outcome,
                                              Sender source) {
  RelayedOf(qp).receives.push_back({outcome, source});
  qp.relayed->receives.back().outcome.id = ReceivePath::TakeReceive(qp);
}

}  // namespace freeflow
