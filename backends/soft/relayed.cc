#include "backends/soft/relayed.h"

#include <array>
#include <cstring>

#include "backends/soft/requester.h"
#include "backends/soft/responder.h"

namespace freeflow::soft {
namespace {

using Progress = RelayedCopy::Progress;

std::unique_ptr<StagedSlice> StageFor(PortState& port, const QueuePair& qp, Relay& relay,
                                      Relay::Role role, uint32_t request_id, Slice slice) {
  std::unique_ptr<RelayedCopy> copy = RelayedCopy::Create(
      relay, role, slice.length, [&port, qpn = qp.qpn] { port.relayed_qps.push_back(qpn); });
  return copy ? std::make_unique<StagedSlice>(std::move(copy), request_id, slice) : nullptr;
}

// Empty if a key is bad.
std::span<const RegionPart> LocateSges(PortState& port, const QueuePair& qp,
                                       std::array<RegionPart, kMaxSges>& parts) {
  const nic::SendRequest& request = qp.sends[0];
  const uint32_t rights = Fetches(request.opcode) ? access_flag::kLocalWrite : 0;
  for (uint32_t i = 0; i < request.sge_count; ++i) {
    const nic::Sge& sge = request.sges[i];
    parts[i] = port.keys.Locate(qp.pd, sge.key, sge.address, sge.length, rights);
    if (parts[i].length == 0) return {};
  }
  return std::span(parts).first(request.sge_count);
}

// True if it is done.
bool NoteLocalProgress(PortState& port, QueuePair& qp, Progress progress) {
  if (progress == Progress::kFailed) FailFirst(port, qp, Status::kLocalProtection);
  // A wait for the program's own memory is no silence of the peer's.
  if (progress == Progress::kWaiting) qp.remote.waiting_since = kNever;
  return progress == Progress::kDone;
}

Progress Access(RelayedCopy& copy, const nic::SendRequest& request, Slice slice,
                std::span<const RegionPart> parts) {
  using enum abi::RelayOperation;
  switch (request.opcode) {
    case Opcode::kRead:
      return copy.Read(parts, slice.offset);
    case Opcode::kFetchAndAdd:
      return copy.Atomic(parts[0], kFetchAndAdd, request.compare_or_add, 0);
    case Opcode::kCompareAndSwap:
      return copy.Atomic(parts[0], kCompareAndSwap, request.compare_or_add, request.swap);
    case Opcode::kAtomicWrite: {
      uint64_t value = 0;
      std::memcpy(&value, copy.bytes().data(), sizeof value);
      return copy.Atomic(parts[0], kAtomicWrite, value, 0);
    }
    default:
      return copy.Write(parts, slice.offset);
  }
}

}  // namespace

std::byte* StageFirstSend(PortState& port, QueuePair& qp, Slice slice) {
  std::array<RegionPart, kMaxSges> room;
  const std::span<const RegionPart> parts = LocateSges(port, qp, room);
  Relay* relay = RelayOf(parts);
  if (relay == nullptr) {
    FailFirst(port, qp, Status::kLocalProtection);
    return nullptr;
  }
  if (!qp.staged_send)
    qp.staged_send = StageFor(port, qp, *relay, Relay::Role::kRequester, qp.sends[0].id, slice);
  if (!qp.staged_send) {
    OnNakOrTimeout(port, qp, Answer::kBusy, 0);
    qp.remote.waiting_since = kNever;
    return nullptr;
  }
  RelayedCopy& copy = *qp.staged_send->copy;
  const bool ready =
      Fetches(qp.sends[0].opcode) || NoteLocalProgress(port, qp, copy.Read(parts, slice.offset));
  return ready ? copy.bytes().data() : nullptr;
}

bool FinishStagedSlice(PortState& port, QueuePair& qp) {
  StagedSlice& staged = *qp.staged_send;
  staged.answered = true;
  std::array<RegionPart, kMaxSges> room;
  if (Fetches(qp.sends[0].opcode) &&
      !NoteLocalProgress(port, qp,
                         staged.copy->Write(LocateSges(port, qp, room), staged.slice.offset))) {
    return false;
  }
  qp.staged_send.reset();
  return true;
}

Answer RespondByRelay(PortState& port, QueuePair& qp, const nic::SendRequest& request, Slice slice,
                      const Buffer* buffers, std::span<const RegionPart> parts) {
  std::unique_ptr<StagedSlice>& staged = qp.staged_response;
  if (IsInFlight(staged)) return Answer::kBusy;
  Relay* relay = RelayOf(parts);
  if (relay == nullptr ||
      (staged && (staged->request_id != request.id || staged->slice != slice))) {
    staged.reset();
  }
  if (relay == nullptr) return Answer::kAccessError;

  const bool is_new = !staged;
  if (is_new) staged = StageFor(port, qp, *relay, Relay::Role::kResponder, request.id, slice);
  if (!staged) return Answer::kBusy;
  const LoneSlice staging(staged->copy->bytes().data(), slice);
  const bool fetches = Fetches(request.opcode);
  Answer answer = Answer::kLostBuffer;
  if (fetches || !is_new || StageSlice(staging.buffers(), buffers, slice)) {
    const Progress progress = Access(*staged->copy, request, slice, parts);
    if (progress == Progress::kWaiting) return Answer::kBusy;
    if (progress == Progress::kFailed) {
      answer = Answer::kAccessError;
    } else if (!fetches || StageSlice(buffers, staging.buffers(), slice)) {
      answer = Answer::kDone;
    }
  }
  staged.reset();
  return answer;
}

}  // namespace freeflow::soft
