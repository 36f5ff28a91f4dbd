#include <algorithm>

#include "backends/conformance/contract.h"

namespace freeflow::test {

void NicContract::SetUp() {
  rig_ = GetParam().make();
  a_.nic = &rig_->nic(0);
  b_.nic = &rig_->nic(1);
  a_.tag = nic::QpTag{11};
  b_.tag = nic::QpTag{22};
  a_.nic->Start(*this);
  if (b_.nic != a_.nic) b_.nic->Start(*this);
  for (Side* side : {&a_, &b_}) {
    side->pd = Control(*side, nic::CreatePd{}).pd;
    side->keys = Register(*side, side->pd, access_flag::kAll | access_flag::kBindWindow);
    CreateQp(*side);
  }
}

nic::ControlResult NicContract::Control(const Side& side, const nic::ControlRequest& request) {
  const nic::Ticket ticket{++last_ticket_};
  side.nic->Submit(ticket, request);
  EXPECT_FALSE(results_.contains(ticket)) << "results come from Poll() only";
  EXPECT_TRUE(RunUntil([&] { return results_.contains(ticket); }));
  EXPECT_EQ(results_[ticket].error, 0);
  return results_[ticket];
}

nic::ControlResult NicContract::Register(Side& side, PhysicalPd pd, uint32_t access) {
  return Control(side, nic::RegisterMemory{pd, side.memory, kAddress, access});
}

void NicContract::CreateQp(Side& side, QpType type, std::optional<PhysicalSrq> srq) {
  if (side.qpn != PhysicalQpn{}) Control(side, nic::DestroyQp{side.qpn});
  side.qpn = Control(side, nic::CreateQp{side.pd, side.tag, type, 64, 64, 4, 4, 64, srq}).qpn;
  Move(side, QpState::kInit);
}

void NicContract::Move(const Side& side, QpState state) {
  Control(side, nic::ModifyQp{side.qpn, state, side.settings});
}

void NicContract::ConnectTo(Side& side, const Side& peer) {
  side.settings.peer_address = peer.nic->capabilities().address;
  side.settings.peer_qpn = peer.qpn;
  side.settings.send_psn = Raw(side.tag) << 16;
  side.settings.receive_psn = Raw(peer.tag) << 16;
  Move(side, QpState::kReadyToReceive);
  Move(side, QpState::kReadyToSend);
}

void NicContract::Connect() {
  ConnectTo(a_, b_);
  ConnectTo(b_, a_);
}

nic::SendRequest NicContract::Request(uint32_t id, Opcode opcode,
                                      const std::vector<nic::Sge>& sges) {
  uint32_t length = 0;
  for (const nic::Sge& sge : sges) length += sge.length;
  return {.id = id,
          .opcode = opcode,
          .flags = send_flag::kSignalled,
          .sge_count = static_cast<uint16_t>(sges.size()),
          .length = length,
          .rkey = b_.keys.rkey,
          .remote_address = kAddress,
          .sges = sge_lists_.emplace_back(sges).data()};
}

void NicContract::Post(const nic::SendRequest& request) const {
  a_.nic->PostSends(a_.qpn, std::span(&request, 1));
}

void NicContract::PostReceive(const Side& side, uint32_t id, const std::vector<nic::Sge>& sges) {
  const nic::ReceiveRequest request{id, static_cast<uint16_t>(sges.size()), sges.data()};
  side.nic->PostReceives(side.qpn, std::span(&request, 1));
}

bool NicContract::RunUntil(const std::function<bool()>& condition, Duration time_limit) {
  for (const Time deadline = now_ + time_limit; now_ < deadline;) {
    const Time next = std::min({a_.nic->Poll(now_), b_.nic->Poll(now_), deadline});
    if (condition()) return true;
    now_ = rig_->Advance(next);
  }
  return false;
}

nic::Completion NicContract::Expect(Side& side, uint32_t id, Status status,
                                    std::optional<Status> or_on_softroce) {
  if (!RunUntil([&] { return !side.completions.empty(); })) {
    ADD_FAILURE() << "request " << id << " never completed";
    return {};
  }
  const nic::Completion completion = side.completions.front();
  side.completions.pop_front();
  EXPECT_EQ(completion.id, id);
  if (rig_->IsSoftRoce() && completion.status == or_on_softroce) return completion;
  EXPECT_EQ(completion.status, status) << "request " << id;
  return completion;
}

bool NicContract::StaysQuiet(const Side& side) {
  return !RunUntil([&] { return !side.completions.empty(); }, std::chrono::milliseconds(200));
}

void NicContract::OnControlDone(nic::Ticket ticket, const nic::ControlResult& result) {
  EXPECT_TRUE(results_.emplace(ticket, result).second) << "a request was answered twice";
}

void NicContract::OnCompletions(std::span<const nic::Completion> completions) {
  for (const nic::Completion& completion : completions)
    SideOf(completion.tag).completions.push_back(completion);
}

void NicContract::OnDatagram(const nic::Address& from, std::span<const std::byte> datagram) {
  datagrams_.emplace_back(from, std::vector(datagram.begin(), datagram.end()));
}

void NicContract::OnQpFailed(nic::QpTag tag, AsyncEvent cause) {
  SideOf(tag).failures.push_back(cause);
}

}  // namespace freeflow::test
