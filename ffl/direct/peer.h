// Another context's export and arena, and one of its QPs as a responder for the engine. Nothing
// that is read there is trusted to be right: at worst, a request goes to the wrong place in that
// peer's own memory, or is left to the router.
#pragma once

#include <memory>

#include "backends/engine/respond.h"
#include "core/abi/direct.h"
#include "ffl/direct/arena_view.h"

namespace freeflow::ffl::direct {

class Peer {
 public:
  // It owns both descriptors.
  Peer(int export_fd, int arena_fd);
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;
  ~Peer();

  std::byte* exported() const { return exported_; }  // null if it could not be mapped
  abi::ExportHeader& header() const { return *reinterpret_cast<abi::ExportHeader*>(exported_); }
  ArenaView& arena() { return arena_; }

 private:
  std::byte* exported_;
  ArenaView arena_;
};

// One thread at a time uses it.
class PeerQp {
 public:
  enum class Outcome : uint8_t {
    kDone,
    kNotYet,  // it has no receive, or no room for its completion
    kRouted,  // nothing has happened
    kInDoubt,
  };

  // False if that is no inlet.
  bool Open(std::shared_ptr<Peer> peer, uint32_t inlet, uint64_t ticket);
  void Close() { *this = {}; }
  uint64_t ticket() const { return ticket_; }

  // The request's keys are the program's own, and `buffers` hold the whole message.
  [[gnu::always_inline]] Outcome Execute(const nic::SendRequest& request,
                                         const engine::Buffer* buffers) {
    // The owner may have freed the inlet, and must not have it written to for long after that.
    if ((inlet_->grant.load(std::memory_order_relaxed) & abi::kTicketMask) != ticket_)
      return Outcome::kRouted;
    const bool is_send = IsSend(request.opcode);
    serial_ += uint64_t{1} << 32;
    inlet_->busy.exchange(serial_ | uint64_t{1} << 63 |
                          (is_send ? abi::Inlet::kAnyKey : Raw(request.rkey)));
    grant_ = inlet_->grant.load();
    engine::Answer answer = engine::Answer::kBusy;
    if ((grant_ & abi::kTicketMask) == ticket_ && inlet_->door.load() == abi::Inlet::Door::kOpen) {
      const engine::Slice whole{0, request.length};
      answer = is_send ? Send(request, buffers)
               : request.opcode > Opcode::kRead
                   ? engine::RespondToAtomic(*this, request, buffers)
                   : engine::RespondToRdma(*this, request, whole, buffers);
    }
    inlet_->busy.store(0, std::memory_order_release);
    if (answer != engine::Answer::kDone)
      return answer == engine::Answer::kNoReceive ? Outcome::kNotYet : Outcome::kRouted;
    return inlet_->door.load(std::memory_order_relaxed) == abi::Inlet::Door::kAbandoned
               ? Outcome::kInDoubt
               : Outcome::kDone;
  }

  // For the engine.
  uint32_t rights() const { return static_cast<uint32_t>(grant_); }
  [[gnu::always_inline]] engine::Buffer ResolveRemote(const nic::SendRequest& request,
                                                      uint32_t right) {
    return Resolve(pd_, {request.remote_address, request.length, request.rkey}, right);
  }
  bool HasReceive();
  std::span<const nic::Sge> receive() const { return std::span(list_).first(list_size_); }
  [[gnu::always_inline]] engine::Buffer ResolveTarget(const nic::Sge& sge, uint32_t length) {
    return Resolve(pd_of_receives_, {sge.address, length, sge.key}, access_flag::kLocalWrite);
  }
  bool TakeReceive();
  void OnReceived(const nic::SendRequest& request, engine::Slice slice);
  // The router knows what each fault does to both QPs.
  static engine::Answer Refuse(engine::Fault /*fault*/, const nic::SendRequest& /*request*/,
                               engine::Slice /*slice*/, const engine::Buffer* /*buffers*/) {
    return engine::Answer::kBusy;
  }
  engine::CacheBypass& bypass() { return bypass_; }

 private:
  [[gnu::always_inline]] engine::Buffer Resolve(PdHandle pd, const nic::Sge& sge, uint32_t right) {
    const abi::ExportedRegion* region = regions_->Find(VirtualKey{Raw(sge.key)});
    if (region == nullptr || !region->Allows(pd, sge.address, sge.length, right)) return {};
    const uint64_t origin = region->origin + (sge.address - region->address);
    std::byte* data = windows_.front().Find(origin, sge.length);
    return {data != nullptr ? data : FindInOtherWindow(origin, sge.length), sge.length};
  }
  std::byte* FindInOtherWindow(uint64_t origin, uint32_t length);
  engine::Answer Send(const nic::SendRequest& request, const engine::Buffer* buffers);
  void RingBell(bool solicited) const;

  uint64_t ticket_ = 0;
  abi::Inlet* inlet_ = nullptr;
  abi::RegionTable* regions_ = nullptr;
  uint64_t serial_ = 0;
  uint64_t grant_ = 0;  // as of the request under way
  PdHandle pd_{};
  engine::CacheBypass bypass_;
  std::array<Window, 4> windows_;  // the last used first

  abi::OfferRing* offers_ = nullptr;  // null if it takes no message
  abi::Slots offer_slots_;
  uint32_t sges_ = 0;
  PdHandle pd_of_receives_{};
  abi::CqSignal* signal_ = nullptr;
  uint64_t pending_bit_ = 0;
  bool has_events_ = false;
  uint32_t delivered_ = 0;
  uint32_t known_harvested_ = 0;
  // The receive at hand.
  abi::OfferRing::Claims claims_{};
  uint64_t request_id_ = 0;
  uint32_t list_size_ = 0;
  std::array<nic::Sge, abi::kMaxSges> list_{};
  std::shared_ptr<Peer> peer_;
};

}  // namespace freeflow::ffl::direct
