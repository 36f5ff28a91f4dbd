#include "ffl/direct/direct_context.h"

#include <sys/prctl.h>

#include <list>
#include <set>

#include "ffl/direct/linger_policy.h"
#include "ffl/memory/hold/threads.h"
#include "ffl/memory/move/pins.h"
#include "ffl/memory/sharing.h"
#include "ffl/runtime/clock.h"
#include "ffl/runtime/thread.h"

namespace freeflow::ffl::direct {
namespace {

using Door = abi::Inlet::Door;

Mutex contexts_mutex;
std::set<DirectContext*>* contexts = nullptr;

// True if the bell has rung again. A yield lets the program run if it was woken on this core.
bool Linger(LingerPolicy& policy, const std::atomic<uint32_t>& bell, uint32_t rung, int64_t now) {
  if (!policy.OnEvents(now)) return false;
  for (const int64_t end = now + LingerPolicy::kLingerTime; bell == rung && now < end;) {
    Syscall(SYS_sched_yield);
    now = NowNanoseconds();
  }
  const bool has_rung = bell != rung;
  policy.OnLingered(now, has_rung);
  return has_rung;
}

}  // namespace

std::unique_ptr<DirectContext> DirectContext::Open(Attachment& attachment,
                                                   const abi::Limits& limits,
                                                   RaiseEvent raise_event) {
  if (std::unique_lock lock(sharing.registration_mutex); FindPinners().any()) {
    Warn(
        "this process has an io_uring, an AIO context or a device's mapping, so its memory could "
        "not be taken back from a direct peer; its connections stay routed");
    return nullptr;
  }
  std::unique_ptr<DirectContext> made(new DirectContext(attachment, limits, raise_event));
  if (!made->file_.Open() || !made->AttachArena()) return nullptr;
  const auto run = [](void* self) -> void* {
    Syscall(SYS_prctl, PR_SET_NAME, "freeflow-direct");
    AddOwnThread();
    static_cast<DirectContext*>(self)->Listen();
    RemoveOwnThread();
    return nullptr;
  };
  if (pthread_t thread{}; StartThread(thread, run, made.get()) == 0) made->listener_ = thread;
  if (!made->listener_ || made->OfferTo(attachment.link) != 0) return nullptr;
  const std::scoped_lock lock(contexts_mutex);
  if (contexts == nullptr) contexts = new std::set<DirectContext*>;
  contexts->insert(made.get());
  return made;
}

DirectContext::~DirectContext() {
  if (const std::scoped_lock lock(contexts_mutex); contexts != nullptr) contexts->erase(this);
  if (!listener_) return;
  {
    const std::scoped_lock lock(mutex_);
    is_closing_ = true;
    RingBell();
  }
  JoinThread(*listener_);
}

void DirectContext::Shut() {
  const std::scoped_lock lock(mutex_);
  ShutAll();
}

bool DirectContext::AttachArena() {
  const int arena = OpenArena();
  if (arena < 0) return false;
  arena_ = sharing.arena.load()->identity();
  return regions_.Attach(file_.header().regions, arena);
}

int DirectContext::OfferTo(RouterLink& link) {
  const int arena = OpenArena();
  if (arena < 0) return -arena;
  return link
      .Call(abi::OfferExport{},
            std::array{FileRange{file_.fd(), 0, abi::kExportBytes}, FileRange{arena}})
      .error;
}

void DirectContext::AddRegion(RegionHandle handle, const abi::ExportedRegion& region) {
  const std::scoped_lock lock(mutex_);
  regions_.Add(handle, region);
}

void DirectContext::RemoveRegion(RegionHandle handle) {
  const std::scoped_lock lock(mutex_);
  const std::optional<VirtualKey> key = regions_.Remove(handle);
  if (!key) return;
  for (const auto& [place, qp] : qps_) {
    if (PeerWatch watch = qp.receiver.Watch(); watch.Uses(*key)) watch.Await();
  }
}

Completions* DirectContext::AddCq(abi::CompletionRingReader& ring, abi::CqHeader& header,
                                  void* cookie) {
  const std::scoped_lock lock(mutex_);
  const uint32_t place = file_.Allocate(sizeof(abi::CqSignal));
  if (place == 0) return nullptr;
  return &cqs_.try_emplace(place, ring, header, file_.At<abi::CqSignal>(place), place, cookie,
                           raise_event_)
              .first->second;
}

Offers* DirectContext::AddOffers(ReceiveRing ring, uint32_t sges, PdHandle pd) {
  const std::scoped_lock lock(mutex_);
  const uint32_t place = file_.Allocate(
      sizeof(abi::OfferRing) + abi::OfferRing::SlotBytes(ring.writer.slots().capacity, sges));
  if (place == 0) return nullptr;
  return &offers_.try_emplace(place, ring, file_.At<abi::OfferRing>(place), place, sges, pd)
              .first->second;
}

DirectQp* DirectContext::AddQp(const QpParts& parts) {
  const std::scoped_lock lock(mutex_);
  const uint32_t place = file_.Allocate(sizeof(abi::Inlet));
  if (place == 0) return nullptr;
  const abi::CreateQp& creation = parts.creation;
  auto& inlet = file_.At<abi::Inlet>(place);
  inlet.pd = creation.pd;
  inlet.offers = parts.offers == nullptr ? 0 : parts.offers->place();
  const Sender sender({*this, regions_, parts.send_cq, parts.sends, parts.header, creation.qp,
                       parts.qpn, creation.pd, longest_message_, parts.capacity,
                       creation.signal_all != 0});
  const Receiver receiver(
      {inlet, parts.header, attachment_, parts.offers, creation.srq != abi::kNoSrq, parts.qpn});
  DirectQp& qp = qps_.try_emplace(place, sender, receiver, parts.send_lock, parts.receive_cq, place)
                     .first->second;
  parts.receive_cq.AddReceiver(qp.receiver);
  parts.header.inlet = place;
  return &qp;
}

void DirectContext::Remove(Completions* cq) {
  if (cq == nullptr) return;
  const std::scoped_lock lock(mutex_);
  file_.Free(cqs_.extract(cq->place()).key());
}

void DirectContext::Remove(Offers* offers) {
  if (offers == nullptr) return;
  const std::scoped_lock lock(mutex_);
  file_.Free(offers_.extract(offers->place()).key());
}

void DirectContext::Remove(DirectQp* qp) {
  if (qp == nullptr) return;
  const std::scoped_lock lock(mutex_);
  qp->receive_cq.RemoveReceiver(qp->receiver);
  file_.Free(qps_.extract(qp->place).key());
}

void DirectContext::Shut(DirectQp& qp) {
  Door open = Door::kOpen;
  qp.receiver.setting().inlet.door.compare_exchange_strong(open, Door::kShut);
  qp.receiver.Watch().Await();
}

void DirectContext::Reopen(DirectQp& qp, uint32_t mask, const abi::QpAttributes& attributes) {
  const Receiver::Setting& of = qp.receiver.setting();
  const bool sets_state = (mask & abi::qp_mask::kState) != 0;
  const bool resets = sets_state && attributes.state == QpState::kReset;
  uint32_t discarded = 0;
  if (resets && of.offers != nullptr && !of.has_srq) {
    const std::scoped_lock lock(of.offers->lock());
    discarded = of.offers->Discard();
  }
  const std::scoped_lock lock(qp.send_lock);
  qp.sender.UnlinkIfStale();
  if (mask & abi::qp_mask::kPeerQpn) qp.sender.SetPeer(attributes.peer_qpn);
  qp.receive_cq.Change(
      qp.receiver, discarded, /*flushes=*/!resets,
      mask & abi::qp_mask::kPeerQpn ? std::optional(attributes.peer_qpn) : std::nullopt);
  Door shut = Door::kShut;
  resets ? of.inlet.door.store(Door::kOpen)
         : static_cast<void>(of.inlet.door.compare_exchange_strong(shut, Door::kOpen));
}

// It waits for no lock, since its caller is posting.
std::shared_ptr<Peer> DirectContext::FindPeer(uint64_t name, QpHandle qp) {
  const std::unique_lock lock(peers_mutex_, std::try_to_lock);
  if (!lock) return nullptr;
  if (const auto known = peers_.find(name); known != peers_.end() && !known->second.expired())
    return known->second.lock();
  std::erase_if(peers_, [](const auto& entry) { return entry.second.expired(); });
  const std::unique_lock inside(attachment_.gate, std::try_to_lock);
  std::array<int, 2> files{};
  if (!inside || attachment_.link.TryCall(abi::FetchExport{name, qp}, files).error != 0)
    return nullptr;
  auto peer = std::make_shared<Peer>(files[0], files[1]);
  peers_[name] = peer;
  return peer;
}

void DirectContext::AlertRouter(const abi::QpHeader& header, QpHandle qp) {
  abi::DoorbellPage& page = *attachment_.page;
  if (abi::AnnounceSends(page, header, qp) || abi::ClaimOwedWakeUp(page)) attachment_.WakeRouter();
}

// All are watched together, so that peers which do not answer take no longer than one.
void DirectContext::ShutAll() {
  std::list<PeerWatch> watches;
  for (auto& [place, qp] : qps_) {
    Door open = Door::kOpen;
    qp.receiver.setting().inlet.door.compare_exchange_strong(open, Door::kShut);
    watches.push_back(qp.receiver.Watch());
    const std::scoped_lock lock(qp.send_lock);
    qp.sender.Unlink();
  }
  while (watches.remove_if([](PeerWatch& watch) { return watch.IsOver(); }), !watches.empty())
    Nap(kMillisecond / 20);
}

void DirectContext::DetachAll() {
  const std::scoped_lock lock(contexts_mutex);
  if (contexts == nullptr) return;
  for (DirectContext* context : *contexts) {
    const std::scoped_lock inner(context->mutex_);
    if (std::exchange(context->is_detached_, true)) continue;
    context->ShutAll();
    context->regions_.Detach();
  }
}

// The program goes on posting receives and polling meanwhile.
bool DirectContext::RenewExport() {
  for (auto& [place, offers] : offers_) offers.lock().lock();
  for (auto& [place, cq] : cqs_) cq.lock().lock();
  RingBell();
  const bool is_renewed = file_.Renew();
  for (auto& [place, cq] : cqs_) {
    cq.OnRenewed();
    cq.lock().unlock();
  }
  for (auto& [place, offers] : offers_) offers.lock().unlock();
  return is_renewed;
}

int DirectContext::Reattach() {
  const std::scoped_lock lock(mutex_);
  const FileIdentity exposed = arena_;
  is_detached_ = false;
  if (!RenewExport() || !AttachArena()) return ENOMEM;
  if (arena_ != exposed) attachment_.page->exposure.count = attachment_.page->exposure.is_stuck = 0;
  for (auto& [place, qp] : qps_) {
    abi::Inlet& inlet = qp.receiver.setting().inlet;
    inlet.busy = 0;
    inlet.door = Door::kOpen;
  }
  return 0;
}

void DirectContext::OnRouterGone() {
  const std::scoped_lock lock(mutex_);
  for (auto& [place, qp] : qps_) {
    abi::DirectRoute& route = qp.receiver.setting().header.route;
    route.ticket = 0;
    route.has_peer = 0;
  }
  ShutAll();
  for (auto& [place, qp] : qps_) {
    const Receiver::Setting& of = qp.receiver.setting();
    of.inlet.grant = 0;
    of.header.route.has_failed = 1;
    qp.receive_cq.Flush(qp.receiver);
    if (of.offers == nullptr || of.has_srq) continue;
    const std::scoped_lock receiving(of.offers->lock());
    of.offers->FinishImport();
    of.offers->Close();
  }
}

void DirectContext::ForgetInChild() {
  contexts_mutex.Reset();
  contexts = nullptr;
  arena_views.ForgetInChild();
}

void DirectContext::RingBell() const {
  ++file_.header().bell;
  Syscall(SYS_futex, &file_.header().bell, FUTEX_WAKE, 1);
}

// A peer that has gone leaves its memory mapped here, and may have left a receive unfinished.
void DirectContext::ReviewQps() {
  for (auto& [place, qp] : qps_) {
    if (const std::unique_lock lock(qp.send_lock, std::try_to_lock); lock)
      qp.sender.UnlinkIfStale();
    if (qp.receiver.setting().header.route.has_failed != 0) qp.receive_cq.Flush(qp.receiver);
  }
}

// Raises the events for peers' messages.
void DirectContext::Listen() {
  constexpr timespec kReviewInterval{.tv_sec = 1};
  std::atomic<uint32_t>& bell = file_.header().bell;
  int64_t review_at = 0;
  LingerPolicy policy;
  for (std::unique_lock lock(mutex_); !is_closing_; lock.lock()) {
    const uint32_t rung = bell;
    for (auto& [place, cq] : cqs_) cq.RaiseEarnedEvent();
    const int64_t now = NowNanoseconds();
    if (now >= review_at) {
      review_at = now + kSecond / 2;
      ReviewQps();
    }
    lock.unlock();
    if (!Linger(policy, bell, rung, now))
      Syscall(SYS_futex, &bell, FUTEX_WAIT, rung, &kReviewInterval);
  }
}

}  // namespace freeflow::ffl::direct
