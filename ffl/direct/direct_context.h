// All that one context keeps for the direct path (core/abi/direct.h). An object that finds no room
// in the export gets nothing here, and stays routed.
#pragma once

#include <map>
#include <memory>

#include "ffl/direct/export_file.h"
#include "ffl/direct/sender.h"
#include "ffl/memory/proc/address_space.h"
#include "ffl/router/attachment.h"

namespace freeflow::ffl::direct {

struct DirectQp {
  Sender sender;
  Receiver receiver;
  SpinLock& send_lock;
  Completions& receive_cq;
  uint32_t place;  // of its inlet
};

// For any thread. The caller holds none of the context's locks.
class DirectContext final : private Surroundings {
 public:
  struct QpParts {
    abi::WorkRingWriter<abi::SendWqe>& sends;
    SpinLock& send_lock;
    abi::QpHeader& header;
    Completions& send_cq;
    Completions& receive_cq;
    Offers* offers;
    const abi::CreateQp& creation;
    VirtualQpn qpn;
    abi::QpCapacity capacity;
  };

  // Null if the process's memory could not be taken back from a peer, or the router refuses.
  static std::unique_ptr<DirectContext> Open(Attachment& attachment, const abi::Limits& limits,
                                             RaiseEvent raise_event);
  DirectContext(const DirectContext&) = delete;
  DirectContext& operator=(const DirectContext&) = delete;
  ~DirectContext();

  // Once it returns, no peer touches the context's memory.
  void Shut();

  void AddRegion(RegionHandle handle, const abi::ExportedRegion& region);
  // Once it returns, no peer touches the region.
  void RemoveRegion(RegionHandle handle);

  // Each is null if there is no room. The matching Remove() takes null too.
  Completions* AddCq(abi::CompletionRingReader& ring, abi::CqHeader& header, void* cookie);
  Offers* AddOffers(ReceiveRing ring, uint32_t sges, PdHandle pd);
  DirectQp* AddQp(const QpParts& parts);
  void Remove(Completions* cq);
  void Remove(Offers* offers);
  void Remove(DirectQp* qp);

  // Around a verb that changes or destroys the QP. In between, its peer's requests are routed.
  // `attributes` are those that the verb has set.
  static void Shut(DirectQp& qp);
  static void Reopen(DirectQp& qp, uint32_t mask = 0, const abi::QpAttributes& attributes = {});

  // Returns an errno value, or 0.
  int OfferTo(RouterLink& link);
  // As Attachment::Owner. The first acts for all the process's contexts, since they share its
  // arena.
  static void DetachAll();
  int Reattach();
  void OnRouterGone();
  static void ForgetInChild();

 private:
  DirectContext(Attachment& attachment, const abi::Limits& limits, RaiseEvent raise_event)
      : attachment_(attachment),
        longest_message_(limits.message_bytes),
        raise_event_(raise_event) {}

  std::shared_ptr<Peer> FindPeer(uint64_t name, QpHandle qp) override;
  void AlertRouter(const abi::QpHeader& header, QpHandle qp) override;
  bool AttachArena();
  void ShutAll();
  bool RenewExport();
  void RingBell() const;
  void Listen();
  void ReviewQps();

  Attachment& attachment_;
  const uint32_t longest_message_;
  const RaiseEvent raise_event_;
  Mutex mutex_;  // over all but the peers
  ExportFile file_;
  Regions regions_;
  FileIdentity arena_;
  std::map<uint32_t, Completions> cqs_;  // these three by place
  std::map<uint32_t, Offers> offers_;
  std::map<uint32_t, DirectQp> qps_;
  std::optional<pthread_t> listener_;
  bool is_detached_ = false;
  bool is_closing_ = false;
  Mutex peers_mutex_;
  std::map<uint64_t, std::weak_ptr<Peer>> peers_;  // by the router's names
};

}  // namespace freeflow::ffl::direct
