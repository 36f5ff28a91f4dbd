// All that one context keeps for lent queues (core/abi/card.h), from one router to the next.
#pragma once

#include "ffl/card/loan.h"

namespace freeflow::ffl::card {

// For any thread. The caller holds none of the context's locks.
class CardContext {
 public:
  // Null if the router refuses.
  static std::unique_ptr<CardContext> Open(Attachment& attachment, direct::RaiseEvent raise_event);

  void AddRegion(RegionHandle handle, VirtualKey key);
  void RemoveRegion(RegionHandle handle);

  direct::Completions* AddCq(abi::CompletionRingReader& ring, abi::CqHeader& header, void* cookie);
  void Remove(direct::Completions* cq);

  // For an RC QP that the router has made. Returns an errno value, or 0, and sets `added` anyway.
  int AddQp(const LentQp::Setting& setting, LentQp*& added);
  // The QP's memory may be used again as soon as the router has destroyed it, so this comes first.
  void Remove(LentQp* qp);
  // After a verb has changed the QP.
  void OnModified(LentQp& qp, uint32_t mask, const abi::QpAttributes& attributes);

  // Lets go of the router's card, and takes that of the one that the context has now.
  void Detach();
  void Attach();

  Keys& keys() { return keys_; }

 private:
  struct Cq {
    Cq(abi::CompletionRingReader& ring, abi::CqHeader& header, void* cookie,
       direct::RaiseEvent raise_event)
        : completions(ring, header, signal, 0, cookie, raise_event) {}

    abi::CqSignal signal{};  // no peer has it
    direct::Completions completions;
  };

  CardContext(Attachment& attachment, direct::RaiseEvent raise_event)
      : attachment_(attachment), raise_event_(raise_event) {}

  void FetchLkey(RegionHandle handle, VirtualKey key);

  Attachment& attachment_;
  const direct::RaiseEvent raise_event_;
  Keys keys_;
  Mutex mutex_;
  std::map<RegionHandle, VirtualKey> regions_;
  std::map<const direct::Completions*, std::unique_ptr<Cq>> cqs_;
  std::map<QpHandle, LentQp> qps_;
  std::unique_ptr<Loan> loan_;
};

}  // namespace freeflow::ffl::card
