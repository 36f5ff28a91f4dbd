// What one router has lent to a context (core/abi/card.h): its file, its doorbell pages, and a
// thread that obeys its orders while the program does other things.
#pragma once

#include <pthread.h>

#include <map>
#include <memory>
#include <set>

#include "ffl/card/lent_cq.h"

namespace freeflow::ffl::card {

// For any thread.
class Loan {
 public:
  // Returns an errno value, or 0. `loan` stays null if the router has lent the context nothing.
  static int Open(RouterLink& link, std::unique_ptr<Loan>& loan);
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  // Its QPs are the router's again.
  ~Loan();

  // Returns an errno value, or 0. It does nothing if the router has kept the QP's queues.
  int Add(LentQp& qp);
  void Remove(LentQp& qp);
  // For a caller that has reviewed it, with the result that it has to be watched.
  void Watch(const LentQp& qp) const;

 private:
  struct Entry {
    LentQp* qp;
    abi::CardQueues queues;
  };

  explicit Loan(RouterLink& link) : link_(link) {}

  volatile uint64_t* MapDoorbell(const abi::CardQueues& queues);
  void Join(const Entry& entry, const abi::CardCq& layout, direct::Completions& cq);
  void Leave(const Entry& entry, const abi::CardCq& layout, direct::Completions& cq);
  void Release(const Entry& entry);
  void Listen();

  RouterLink& link_;
  abi::CardPage* page_ = nullptr;
  PrivateFd arming_;
  std::optional<pthread_t> listener_;
  Mutex mutex_;
  bool is_closing_ = false;
  std::map<uint64_t, std::byte*> doorbell_pages_;  // by offset
  std::map<uint64_t, LentCq> cqs_;                 // by serial
  std::map<QpHandle, Entry> qps_;
};

}  // namespace freeflow::ffl::card
