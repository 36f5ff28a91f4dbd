// This host's copy of the cluster's state, which a watch keeps current. It may be behind, so every
// change that is planned from it has conditions.
#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <ranges>
#include <set>

#include "ffo/client/records.h"
#include "ffo/store/store.h"

namespace freeflow::ffo {

struct ClusterState {
  struct Stored {
    std::string value;
    Revision revision = 0;
  };

  // Its revision is 0 if there is no such key.
  const Stored& At(const std::string& key) const;
  auto Under(const std::string& prefix) const {
    return std::ranges::subrange(entries.lower_bound(prefix), entries.lower_bound(EndOf(prefix)));
  }
  Transaction::Condition AsItIs(const std::string& key) const { return {key, At(key).revision}; }

  std::map<std::string, Stored> entries;
  Revision revision = 0;
  std::string watch_problem;
  std::string write_problem;
  // It outlasts its key, so that a store that has lost its data opens no firewall.
  std::optional<records::Policy> applied_policy;
  bool has_had_policy = false;     // before this orchestrator started
  std::set<std::string> own_keys;  // those of this host's containers

  // Why the store cannot be used, if it cannot.
  const std::string& problem() const {
    return watch_problem.empty() ? write_problem : watch_problem;
  }
  // The store was replaced while no orchestrator ran. Nothing is allowed until the next `apply`.
  bool has_lost_policy() const { return has_had_policy && !applied_policy; }
  const records::Policy& policy() const;
};

// How far the router has been told. feed.h does the telling.
struct RouterState {
  uint64_t turn = 0;  // each router that follows has the next
  bool following = false;
  std::set<std::string> unsent;  // keys
  bool update_away = false;
  Revision has_revision = 0;
  std::optional<Revision> has_policy;
  records::Usage usage;
};

// Any thread may call it.
class View {
 public:
  using Clock = std::chrono::steady_clock;

  // Nothing changes while one exists, except during Await().
  class Lock {
   public:
    explicit Lock(View& view)
        : cluster(view.cluster_), router(view.router_), view_(view), lock_(view.mutex_) {}

    bool Await(Clock::duration timeout, const std::function<bool()>& condition) {
      return view_.changed_.wait_for(lock_, timeout, condition);
    }
    // After a change to `router`.
    void Announce() { view_.changed_.notify_all(); }

    const ClusterState& cluster;
    RouterState& router;

   private:
    View& view_;
    std::unique_lock<std::mutex> lock_;
  };

  // `on_policy` is called for each policy that the store shows.
  View(Store& store, NodeId self, bool has_had_policy, std::function<void()> on_policy)
      : store_(store),
        self_(self),
        on_policy_(std::move(on_policy)),
        cluster_{.has_had_policy = has_had_policy} {}

  Result<> Load();
  // After Load(), on a thread of its own.
  [[noreturn]] void Follow();

  // Afterwards, the view has every change that was acknowledged before the call.
  Result<> CatchUp();
  // False if a condition did not hold. Either way, the view has caught up. One with no writes is
  // true at once.
  Result<bool> Commit(const Transaction& transaction);

  // Asks the store whether it takes writes, for problem().
  void CheckWritable();

  Store& store() { return store_; }
  NodeId self() const { return self_; }

 private:
  void Apply(Entry entry);
  Result<> AwaitRevision(Revision revision);

  Store& store_;
  NodeId self_;
  std::function<void()> on_policy_;
  std::mutex mutex_;
  std::condition_variable changed_;
  ClusterState cluster_;
  RouterState router_;
};

}  // namespace freeflow::ffo
