// Copies the router's counters for other threads. The router's own thread does the copying, a few
// containers between two polls, and never waits for whoever asked.
#pragma once

#include <atomic>
#include <future>
#include <map>
#include <mutex>

#include "ffr/admin/admin_reports.h"

namespace freeflow::router {

struct Counts {
  struct Container {
    ContainerSpec spec;
    ContainerReport report;
    uint64_t faults;
    RefusalCounts refusals;
  };

  bool follows_orchestrator = false;
  std::vector<RailReport> cards;  // by rail
  size_t linked_peers = 0;
  size_t unlinked_peers = 0;
  Duration busy{};
  std::vector<Duration> busy_by_shard;
  Duration link_throttled{};
  std::map<std::string, TenantReport> tenants;
  std::deque<Container> containers;  // oldest first
};

class Snapshot {
 public:
  Snapshot(EventLoop& loop, const AdminReports& of);
  ~Snapshot();
  Snapshot(const Snapshot&) = delete;
  Snapshot& operator=(const Snapshot&) = delete;

  bool works() const { return bell_ != nullptr; }

  // For any thread but the router's. It fails if the router does not answer.
  Result<Counts> Take(bool with_containers);

 private:
  struct Job {
    bool with_containers;
    ContainerId next{};
    Counts counts;
    std::promise<Counts> done;
  };

  void CopySome();
  void CopyHost(Counts& counts) const;

  const AdminReports& of_;
  std::unique_ptr<EventLoop::Watch> bell_;
  std::atomic<Job*> offered_ = nullptr;  // whoever takes it out owns it
  std::unique_ptr<Job> job_;

  std::timed_mutex askers_;
  std::chrono::steady_clock::time_point next_allowed_;
};

}  // namespace freeflow::router
