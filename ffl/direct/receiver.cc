#include "ffl/direct/receiver.h"

#include <mutex>

#include "ffl/runtime/clock.h"

namespace freeflow::ffl::direct {
namespace {

// For a peer whose process may be alive though its connection is gone, and for one that holds up a
// migration.
constexpr int64_t kTimeForFormerPeer = 100 * kMillisecond;
constexpr int64_t kTimeForPeer = kSecond;
constexpr int kSpins = 1000;

}  // namespace

PeerWatch::PeerWatch(abi::Inlet& inlet, const abi::QpHeader& header, Attachment& attachment)
    : inlet_(inlet), header_(header), attachment_(attachment) {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  busy_ = inlet.busy;
}

bool PeerWatch::Uses(VirtualKey key) const {
  const auto used = static_cast<uint32_t>(busy_);
  return used == Raw(key) || used == abi::Inlet::kAnyKey;
}

// The caller may be polling a CQ, so it waits for no lock.
void PeerWatch::AskForReclaim() {
  const std::unique_lock inside(attachment_.gate, std::try_to_lock);
  if (!inside) return;
  attachment_.page->exposure.is_stuck = 1;
  attachment_.link.TryCall(abi::AskForReclaim{}, {});
}

bool PeerWatch::IsOver() {
  if (busy_ == 0 || inlet_.busy != busy_) return true;
  const bool has_peer = header_.route.has_peer != 0;
  const int64_t now = NowNanoseconds();
  if (has_peer && !attachment_.gate.IsClosed()) {
    if (ask_at_ && now >= *ask_at_) AskForReclaim();
    if (!ask_at_ || now >= *ask_at_) ask_at_ = now + kTimeForPeer;
    return false;
  }
  doubted_since_ = doubted_since_.value_or(now);
  if (now < *doubted_since_ + (has_peer ? kTimeForPeer : kTimeForFormerPeer)) return false;
  inlet_.door = abi::Inlet::Door::kAbandoned;
  inlet_.busy = 0;
  return true;
}

void PeerWatch::Await() {
  for (int spins = 0; !IsOver(); spins += spins < kSpins)
    spins < kSpins ? RelaxProcessor() : Nap(kMillisecond / 20);
}

void Receiver::TakeArrival(abi::WorkCompletion& completion) {
  const abi::Arrival& arrival = of_.inlet.arrivals[harvested_++ % abi::Inlet::kArrivals];
  const bool is_write = arrival.opcode == CompletionOpcode::kReceiveWriteWithImmediate;
  completion = {.request_id = arrival.request_id,
                .opcode = Raw(is_write ? CompletionOpcode::kReceiveWriteWithImmediate
                                       : CompletionOpcode::kReceive),
                .length = arrival.length,
                .immediate = arrival.immediate,
                .qpn = of_.qpn,
                .source_qpn = peer_qpn_,
                .flags = uint32_t{arrival.flags} & completion_flag::kWithImmediate};
  if (of_.offers != nullptr) of_.offers->OnArrival(arrival.direct_claims);
}

bool Receiver::IsQuiet() {
  if (!watch_) watch_.emplace(Watch());
  if (!watch_->IsOver()) return false;
  watch_.reset();
  return true;
}

// Only the QP's own offers can be counted. A peer that dies between claiming a shared one and
// saying so takes that one along.
std::optional<abi::WorkCompletion> Receiver::TakeLostReceive() {
  const bool is_lost =
      of_.offers != nullptr &&
      (of_.has_srq ? of_.inlet.claimed_for == harvested_ + 1
                   : of_.offers->CountDirectClaims() == harvested_ + unarrived_claims_ + 1);
  if (!is_lost) return std::nullopt;
  of_.inlet.claimed_for = harvested_;
  ++unarrived_claims_;
  return abi::WorkCompletion{.request_id = of_.inlet.claimed_request_id,
                             .status = Raw(Status::kFlushed),
                             .opcode = Raw(CompletionOpcode::kReceive),
                             .qpn = of_.qpn};
}

}  // namespace freeflow::ffl::direct
