// One shard on its NICs, and the loop that feeds it time and I/O.
#pragma once

#include <atomic>
#include <memory>

#include "core/shard.h"
#include "ffr/loop/gate.h"
#include "ffr/peers/peer_links.h"
#include "ffr/shard/pacer.h"
#include "ffr/shard/switchboard.h"
#include "ffr/sysfs/port_counters.h"

namespace freeflow::router {

class ShardRunner {
 public:
  struct Parts {
    EventLoop& loop;
    std::unique_ptr<SchedulingPolicy> policy;
  };

  ShardRunner(Shards& shards, uint32_t index, Parts parts, admin::Mode mode, bool allow_realtime);

  // One poll, and then I/O or a wait if that is due.
  void Step();

  uint32_t index() const { return index_; }
  EventLoop& loop() const { return parts_.loop; }
  PeerLinks::SoftPort PortFor(soft::NetworkNic& nic) { return {&nic, &loop(), &data_moved_}; }
  Shard& shard() { return shard_; }
  const Shard& shard() const { return shard_; }
  Pacer& pacer() { return pacer_; }
  const Pacer& pacer() const { return pacer_; }
  Switchboard& switchboard() { return switchboard_; }
  PortCounters& port_counters() { return port_counters_; }
  Gate& gate() { return gate_; }
  Time last_send() const { return last_send_; }

  std::atomic<uint32_t> datagrams_coming = 0;

 private:
  bool has_output() const;
  void CheckDescriptors();
  void Sleep(Time now, Time until);

  Shards& shards_;
  uint32_t index_;
  Parts parts_;
  Switchboard switchboard_;
  Shard shard_;
  Pacer pacer_;
  PortCounters port_counters_;
  Gate gate_;
  bool data_moved_ = false;
  Time last_send_{};
  Time hold_output_until_{};
  Time last_io_{};
  Time next_io_check_{};
};

}  // namespace freeflow::router
