#include "sim/engine/queue_end.h"

#include <cstring>

namespace freeflow::sim {

QueueEnd::QueueEnd(Program& program, Shape shape)
    : program_(program),
      shape_(std::move(shape)),
      sends_(layout_.SendSlots(qp_memory_.data), header().sends_retired),
      receives_(layout_.ReceiveSlots(qp_memory_.data), header().receives_retired),
      completions_(cq_layout_.EntrySlots(cq_memory_.data), cq_header()) {
  cq_header().armed = abi::kArmedForAny;
}

void QueueEnd::Call(const abi::Request& request, const SharedMemory& memory, const Done& done) {
  // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): the std::function owns it
  program_.Call(request, memory, [this, done](const abi::Reply& reply) {
    if (error_ == 0) error_ = reply.error;
    if (reply.key != VirtualKey{}) key_ = reply.key;
    if (reply.qpn != VirtualQpn{}) qpn_ = reply.qpn;
    if (done) done(error_);
  });
}

void QueueEnd::Create(const Done& done) {
  const CqHandle cq{handle_};
  Call(abi::RegisterMemory{RegionHandle{handle_}, Program::kPd, shape_.address, shape_.access},
       shape_.region);
  Call(abi::CreateCq{cq, cq_layout_.capacity(), shape_.cookie, Program::kChannel}, cq_memory_);
  Call(abi::CreateQp{QpHandle{handle_}, Program::kPd, cq, cq, shape_.cookie, layout_.granted(),
                     QpType::kRc},
       qp_memory_, done);
}

void QueueEnd::Connect(const Gid& address, const QueueEnd& peer, uint8_t timeout,
                       const Done& done) {
  using namespace abi::qp_mask;  // NOLINT(google-build-using-namespace)
  abi::QpAttributes wanted{.path = {.destination = address,
                                    .service_level = shape_.lane,
                                    .is_global = 1,
                                    .port = abi::kPort},
                           .peer_qpn = peer.qpn_,
                           .access = access_flag::kAll,
                           .port = abi::kPort,
                           .path_mtu = abi::kMaxMtu,
                           .timeout = timeout,
                           .retry_count = 7,
                           .rnr_retry = kEndlessRnrRetry,
                           .min_rnr_timer = 12,
                           .max_outgoing_reads = 16,
                           .max_incoming_reads = 16};
  const auto move = [&](QpState state, uint32_t mask, const Done& then) {
    wanted.state = state;
    Call(abi::ModifyQp{QpHandle{handle_}, kState | mask, wanted}, {}, then);
  };
  move(QpState::kInit, kPkeyIndex | kPort | kAccess, {});
  move(QpState::kReadyToReceive,
       kPath | kPathMtu | kPeerQpn | kReceivePsn | kMaxIncomingReads | kMinRnrTimer, {});
  move(QpState::kReadyToSend, kSendPsn | kTimeout | kRetryCount | kRnrRetry | kMaxOutgoingReads,
       done);
}

void QueueEnd::Destroy(const Done& done) {
  Call(abi::DestroyQp{QpHandle{handle_}});
  Call(abi::DestroyCq{CqHandle{handle_}});
  Call(abi::DeregisterMemory{RegionHandle{handle_}}, {}, done);
}

void QueueEnd::WriteScatter(std::byte* to, uint64_t offset, uint32_t length) const {
  const abi::Sge entry{shape_.address + offset, length, key_};
  std::memcpy(to, &entry, sizeof entry);
}

void QueueEnd::PostSend(Opcode opcode, uint64_t id, uint64_t offset, uint32_t length,
                        const QueueEnd& peer) {
  abi::SendWqe& entry = *sends_.Reserve();
  entry = {.sequence = entry.sequence,
           .opcode = opcode,
           .flags = send_flag::kSignalled,
           .count = 1,
           .request_id = id,
           .remote_address = peer.shape_.address + offset,
           .rkey = peer.key_};
  WriteScatter(abi::PayloadOf(entry), offset, length);
  sends_.Publish();
  if (abi::AnnounceSends(program_.page(), header(), QpHandle{handle_})) program_.RingDoorbell();
}

void QueueEnd::PostReceive(uint64_t id, uint64_t offset, uint32_t length) {
  abi::ReceiveWqe& entry = *receives_.Reserve();
  entry = {.sequence = entry.sequence, .count = 1, .request_id = id};
  WriteScatter(abi::PayloadOf(entry), offset, length);
  receives_.Publish();
  if (abi::AnnounceReceives(program_.page(), header(), abi::DoorbellOf(QpHandle{handle_})))
    program_.RingDoorbell();
}

std::optional<abi::WorkCompletion> QueueEnd::Poll() {
  if (MustWait()) return std::nullopt;
  const abi::WorkCompletion* next = completions_.Peek();
  if (next == nullptr) {
    cq_header().armed = abi::kArmedForAny;
    return std::nullopt;
  }
  const abi::WorkCompletion completion = *next;
  completions_.Take();
  completions_.Release();
  return completion;
}

}  // namespace freeflow::sim
