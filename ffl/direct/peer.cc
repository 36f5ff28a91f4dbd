#include "ffl/direct/peer.h"

#include <linux/futex.h>

#include <bit>

#include "ffl/direct/export_file.h"

namespace freeflow::ffl::direct {

Peer::Peer(int export_fd, int arena_fd) : exported_(MapExport(export_fd)), arena_(arena_fd) {
  Syscall(SYS_close, export_fd);
}

Peer::~Peer() {
  if (exported_ != nullptr) Syscall(SYS_munmap, exported_, abi::kExportBytes);
}

bool PeerQp::Open(std::shared_ptr<Peer> peer, uint32_t inlet, uint64_t ticket) {
  Close();
  std::byte* exported = peer->exported();
  inlet_ = exported == nullptr ? nullptr : abi::AtPlace<abi::Inlet>(exported, inlet);
  if (inlet_ == nullptr) return false;
  peer_ = std::move(peer);
  ticket_ = ticket;
  regions_ = &peer_->header().regions;
  pd_ = inlet_->pd;
  pending_bit_ = inlet_->pending_bit;
  has_events_ = inlet_->has_events != 0;
  delivered_ = inlet_->delivered;
  known_harvested_ = inlet_->harvested;
  signal_ = abi::AtPlace<abi::CqSignal>(exported, abi::LoadAcquire(inlet_->signal));
  const uint32_t place = abi::LoadAcquire(inlet_->offers);
  auto* offers = abi::AtPlace<abi::OfferRing>(exported, place);
  if (signal_ == nullptr || offers == nullptr) return true;
  const uint32_t capacity = abi::LoadAcquire(offers->capacity);
  sges_ = std::min(abi::LoadAcquire(offers->sges), abi::kMaxSges);
  pd_of_receives_ = offers->pd;
  offer_slots_ = offers->SlotsFor(capacity, sges_);
  if (std::has_single_bit(capacity))
    offers_ =
        abi::AtPlace<abi::OfferRing>(exported, place, abi::OfferRing::SlotBytes(capacity, sges_));
  return true;
}

std::byte* PeerQp::FindInOtherWindow(uint64_t origin, uint32_t length) {
  auto* found = std::ranges::find_if(
      windows_, [&](const Window& window) { return window.Find(origin, length) != nullptr; });
  if (found == windows_.end()) *--found = peer_->arena().WindowFor(origin, length);
  std::rotate(windows_.begin(), found, found + 1);
  return windows_.front().Find(origin, length);
}

engine::Answer PeerQp::Send(const nic::SendRequest& request, const engine::Buffer* buffers) {
  return engine::RespondToSend(*this, request, {0, request.length}, buffers);
}

bool PeerQp::HasReceive() {
  if (offers_ == nullptr || (grant_ & abi::kTakesMessages) == 0) return false;
  if (delivered_ - known_harvested_ >= abi::Inlet::kArrivals) {
    known_harvested_ = inlet_->harvested.load(std::memory_order_acquire);
    if (delivered_ - known_harvested_ >= abi::Inlet::kArrivals) return false;
  }
  claims_ = offers_->claims.load(std::memory_order_acquire);
  abi::OfferCopy offer;
  if (!offer.Read(offer_slots_, claims_.claimed, sges_)) return false;
  request_id_ = offer.request_id;
  list_size_ = 0;
  for (const abi::Sge& sge : std::span(offer.list).first(offer.count)) {
    if (sge.length != 0) list_[list_size_++] = {sge.address, sge.length, PhysicalKey{Raw(sge.key)}};
  }
  return true;
}

bool PeerQp::TakeReceive() {
  inlet_->claimed_request_id = request_id_;
  if (!offers_->claims.compare_exchange_strong(claims_, {claims_.claimed + 1, claims_.imported}))
    return false;
  inlet_->claimed_for = delivered_ + 1;
  __builtin_prefetch(&inlet_->arrivals[delivered_ % abi::Inlet::kArrivals], 1);
  return true;
}

void PeerQp::OnReceived(const nic::SendRequest& request, engine::Slice /*slice*/) {
  const nic::Completion completion = engine::ReceiveCompletionOf(request);
  abi::Arrival& arrival = inlet_->arrivals[delivered_++ % abi::Inlet::kArrivals];
  arrival.length = completion.length;
  arrival.request_id = request_id_;
  arrival.immediate = completion.immediate;
  arrival.direct_claims = claims_.claimed + 1 - claims_.imported;
  arrival.opcode = completion.opcode;
  arrival.flags = completion.flags;
  abi::StoreRelease(arrival.sequence, delivered_);
  inlet_->delivered.store(delivered_, std::memory_order_release);
  if (pending_bit_ != 0) signal_->pending.fetch_or(pending_bit_);
  if (has_events_) RingBell(completion.solicited);
  __builtin_prefetch(&offer_slots_.At<abi::ReceiveWqe>(claims_.claimed + 1));
}

// The owner arms its CQ and then polls it, so either that poll or this look finds the other's
// write.
void PeerQp::RingBell(bool solicited) const {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  const uint32_t wanted = abi::kArmedForAny | (solicited ? abi::kArmedForSolicited : 0);
  if ((signal_->armed.load(std::memory_order_relaxed) & wanted) == 0) return;
  signal_->armed = 0;
  signal_->fired.fetch_or(wanted);
  ++peer_->header().bell;
  Syscall(SYS_futex, &peer_->header().bell, FUTEX_WAKE, 1);
}

}  // namespace freeflow::ffl::direct
