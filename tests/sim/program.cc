#include "tests/sim/program.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace freeflow::test {

std::optional<abi::WorkCompletion> Program::Cq::Poll() {
  const abi::WorkCompletion* next = ring.Peek();
  if (next == nullptr) return std::nullopt;
  const abi::WorkCompletion completion = *next;
  ring.Take();
  ring.Release();
  return completion;
}

Program::Program(Cluster& cluster, uint32_t node, uint32_t number, TenantId tenant)
    : container(ContainerId{Raw(tenant) << 32 | number}),
      context(ContextId{Raw(container)}),
      tenant(tenant),
      address(Gid::FromIpv4(0x0a000000 + number)),
      await([&cluster](const auto& condition) { return cluster.RunUntil(condition); }),
      cluster_(cluster),
      node_(&cluster.node(node)) {
  node_->shard().AddContainer(container, tenant, Addresses::Of(address));
  cluster_.directory[{tenant, address}] = node_->id();
  EXPECT_EQ(node_->shard().OpenContext(container, context, page_).error, 0);
  EXPECT_EQ(Call(abi::CreatePd{kPd}).error, 0);
}

abi::Reply Program::Call(const abi::Request& request, const SharedMemory& memory) {
  EXPECT_TRUE(!rests_ || cluster_.RunUntil([&] { return !rests_; }, std::chrono::minutes(5)));
  const auto reply = std::make_shared<std::optional<abi::Reply>>();
  node_->shard().Execute(context, request, memory,
                         [reply](const abi::Reply& given) { *reply = given; });
  EXPECT_TRUE(await([&] { return reply->has_value(); }))
      << "no reply to request " << request.index();
  if (!*reply || (*reply)->error != 0) return reply->value_or(abi::Reply{.error = ETIMEDOUT});
  if (memory.mapping) memories_.push_back(memory.mapping);
  // The node keeps the bytes alive.
  if (const auto* made = std::get_if<abi::RegisterMemory>(&request))
    regions_[made->region] = {made->access, {memory.data, memory.size}};
  if (const auto* gone = std::get_if<abi::DeregisterMemory>(&request)) regions_.erase(gone->region);
  return **reply;
}

Program::Region Program::Register(size_t size, uint32_t access, PdHandle pd) {
  Region region{RegionHandle{++last_handle_}, {}, uint64_t{last_handle_} << 32, NewMemory(size)};
  // The kernel wants both addresses at the same place in a page.
  if (cluster_.real_time) region.address += reinterpret_cast<uintptr_t>(region.memory.data) % 4096;
  const abi::Reply reply =
      Call(abi::RegisterMemory{region.handle, pd, region.address, access}, region.memory);
  EXPECT_EQ(reply.error, 0) << reply.reason.data();
  region.key = reply.key;
  return region;
}

Program::Cq Program::CreateCq(uint32_t entries, ChannelHandle channel) {
  const abi::CqLayout layout(entries);
  Cq cq{CqHandle{++last_handle_}, NewMemory(layout.size_bytes())};
  cq.ring = {layout.EntrySlots(cq.memory.data), cq.header()};
  EXPECT_EQ(Call(abi::CreateCq{cq.handle, entries, Raw(cq.handle), channel}, cq.memory).error, 0);
  return cq;
}

Program::Qp Program::CreateQp(const Cq& cq, QpType type, SrqHandle srq) {
  const abi::QpLayout layout(type, capacity);
  Qp qp{QpHandle{++last_handle_}, {}, type, NewMemory(layout.size_bytes())};
  qp.sends = {layout.SendSlots(qp.memory.data), qp.header().sends_retired};
  qp.receives = {layout.ReceiveSlots(qp.memory.data), qp.header().receives_retired};
  const abi::Reply reply = Call(abi::CreateQp{qp.handle, kPd, cq.handle, cq.handle, Raw(qp.handle),
                                              capacity, type, 0, 0, srq},
                                qp.memory);
  EXPECT_EQ(reply.error, 0) << reply.reason.data();
  qp.qpn = reply.qpn;
  return qp;
}

int Program::SetState(const Qp& qp, QpState state) {
  return Call(abi::ModifyQp{qp.handle, abi::qp_mask::kState, {.state = state}}).error;
}

void Program::Connect(const Qp& qp, const Gid& peer, VirtualQpn peer_qpn) {
  const abi::Reply reply = TryToConnect(qp, peer, peer_qpn);
  EXPECT_EQ(reply.error, 0) << reply.reason.data();
}

abi::Reply Program::TryToConnect(const Qp& qp, const Gid& peer, VirtualQpn peer_qpn) {
  namespace bit = abi::qp_mask;
  abi::QpAttributes wanted = attributes;
  wanted.path.destination = peer;
  wanted.path.is_global = 1;
  wanted.path.port = abi::kPort;
  wanted.peer_qpn = peer_qpn;
  const std::array<std::pair<QpState, uint32_t>, 3> steps = {
      {{QpState::kInit,
        bit::kPkeyIndex | bit::kPort | (qp.type == QpType::kUd ? bit::kQkey : bit::kAccess)},
       {QpState::kReadyToReceive, bit::kPath | bit::kPathMtu | bit::kPeerQpn | bit::kReceivePsn |
                                      bit::kMaxIncomingReads | bit::kMinRnrTimer},
       {QpState::kReadyToSend, bit::kSendPsn | bit::kTimeout | bit::kRetryCount | bit::kRnrRetry |
                                   bit::kMaxOutgoingReads}}};
  constexpr uint32_t kOfUd = bit::kPkeyIndex | bit::kPort | bit::kQkey | bit::kSendPsn;
  constexpr uint32_t kOfUc =
      kOfUd | bit::kAccess | bit::kPath | bit::kPathMtu | bit::kPeerQpn | bit::kReceivePsn;
  const uint32_t of_type = qp.type == QpType::kRc   ? UINT32_MAX
                           : qp.type == QpType::kUc ? kOfUc
                                                    : kOfUd;
  for (const auto& [state, mask] : steps) {
    wanted.state = state;
    const abi::Reply reply = Call(abi::ModifyQp{qp.handle, (mask & of_type) | bit::kState, wanted});
    if (reply.error != 0) return reply;
  }
  return {};
}

bool Program::PostSend(Qp& qp, abi::SendWqe entry, std::span<const std::byte> payload) {
  abi::SendWqe* slot = qp.sends.Reserve();
  if (slot == nullptr) return false;
  entry.sequence = slot->sequence;
  *slot = entry;
  std::ranges::copy(payload, abi::PayloadOf(*slot));
  qp.sends.Publish();
  if (abi::AnnounceSends(page(), qp.header(), qp.handle)) RingDoorbell();
  return true;
}

bool Program::PostSend(Qp& qp, abi::SendWqe entry, const std::vector<abi::Sge>& list) {
  entry.count = static_cast<uint16_t>(list.size());
  return PostSend(qp, entry, std::as_bytes(std::span(list)));
}

bool Program::PostReceive(Qp& qp, uint64_t id, const std::vector<abi::Sge>& list) {
  abi::ReceiveWqe* slot = qp.receives.Reserve();
  if (slot == nullptr) return false;
  slot->count = static_cast<uint32_t>(list.size());
  slot->request_id = id;
  std::ranges::copy(std::as_bytes(std::span(list)), abi::PayloadOf(*slot));
  qp.receives.Publish();
  if (abi::AnnounceReceives(page(), qp.header(), abi::DoorbellOf(qp.handle))) RingDoorbell();
  return true;
}

void Program::RingDoorbell() { node_->shard().OnDoorbell(context); }

abi::WorkCompletion Program::AwaitCompletion(Cq& cq) const {
  EXPECT_TRUE(await([&] { return cq.ring.Peek() != nullptr; })) << "no completion came";
  return cq.Poll().value_or(abi::WorkCompletion{.status = UINT32_MAX});
}

}  // namespace freeflow::test
