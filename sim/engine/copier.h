// The connection on which a migration's memory goes from one host to another, as RDMA WRITEs.
#pragma once

#include <string_view>

#include "sim/engine/cluster.h"
#include "sim/engine/queue_end.h"

namespace freeflow::sim {

class Copier {
 public:
  // `failure` is a flow's outcome, or empty.
  using Done = std::function<void(std::string_view failure)>;

  // `connection` is an index beyond the scenario's. Wait for `opened` before any other call.
  Copier(Cluster& cluster, uint32_t connection, Node from, Node to, Done opened);

  // One at a time.
  void Copy(uint64_t bytes, Done done);
  void OnCompletions();
  // A copy that is under way is never done. `closed` may destroy the copier.
  void Close(const std::function<void()>& closed);

  uint64_t copied_bytes() const { return copied_bytes_; }

 private:
  void Connect(int error);
  void Post();

  const Scenario& scenario_;
  const Gid from_;
  const Gid to_;
  QueueEnd writer_;
  QueueEnd target_;
  Done done_;
  uint64_t unposted_bytes_ = 0;
  uint32_t messages_ = 0;  // under way
  uint64_t copied_bytes_ = 0;
};

}  // namespace freeflow::sim
