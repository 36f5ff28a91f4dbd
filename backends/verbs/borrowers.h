// The device contexts of containers that borrow queues. Each container has one of its own, because
// a doorbell page belongs to a device context. All objects of its borrowing contexts are there.
#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "backends/verbs/config.h"
#include "backends/verbs/cq_pool.h"
#include "backends/verbs/workers.h"
#include "ffo/base/os/unique_fd.h"

namespace freeflow::verbs {

// A container's.
struct BorrowedDevice {
  std::mutex mutex;  // for the workers, which open it and its lenders
  Owned<ibv_context> context;
  Owned<ibv_comp_channel> channel;
  std::optional<CqPool> cqs;  // for what stays routed
  bool is_watched = false;
};

// A context's.
struct Borrowing {
  std::shared_ptr<BorrowedDevice> device;
  std::unique_ptr<Lender> lender;
  bool is_watched = false;  // from then on, the shard's thread may use all of this
};

// For the shard's thread, but for Open().
class Borrowers {
 public:
  Borrowers(const Config& config, Workers& workers,
            std::function<void(ibv_context*)> on_async_event);

  // Readable when OnReadable() has something to do.
  int descriptor() const { return epoll_.get(); }
  void OnReadable();
  void TellEvents(nic::Listener& listener) {
    if (!events_.empty()) TellWaitingEvents(listener);
  }

  // Before, on and after a worker. The second is false if the context cannot have a loan.
  Borrowing& Add(const nic::Borrower& borrower);
  bool Open(Borrowing& borrowing) const;
  void Watch(ContextId id);

  Lender* FindLender(ContextId id) const;
  void End(ContextId id);
  void End(ContainerId id);

  // The pools that have CQs. The caller adds to it.
  std::vector<CqPool*> pools;

 private:
  void Watch(int descriptor, uint32_t events, std::function<void()> handler);
  void Unwatch(int descriptor);
  void TellWaitingEvents(nic::Listener& listener);

  const Config& config_;
  Workers& workers_;
  std::function<void(ibv_context*)> on_async_event_;
  os::UniqueFd epoll_;
  std::map<int, std::function<void()>> handlers_;
  std::map<ContainerId, std::shared_ptr<BorrowedDevice>> devices_;
  std::map<ContextId, std::shared_ptr<Borrowing>> borrowings_;
  std::vector<std::pair<ContextId, CqHandle>> events_;
};

}  // namespace freeflow::verbs
