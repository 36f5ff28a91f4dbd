// The router's shards, their threads, and what they share.
//
// A lone shard runs on the main thread. Otherwise each has its own, and serves its containers'
// sessions there. The main thread stops them all (gate.h) for whatever it does, so its code may use
// any shard, and theirs may read whatever only it changes.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "ffo/base/service/daemon.h"
#include "ffr/cluster/directory.h"
#include "ffr/shard/placement.h"
#include "ffr/shard/shard_runner.h"

namespace freeflow::router {

class Shards {
 public:
  Shards(EventLoop& main_loop, const admin::Settings& settings, Janitor& shared_janitor,
         const Directory& host_directory, PeerLinks& host_links);

  // Before anything else.
  Result<> Open(const admin::Daemon& daemon);
  // Serves the shards and the main loop until `stop` is set. A failure if the NIC has died.
  Result<> Run(const bool& stop);

  void Configure(admin::Mode mode, bool allow_realtime);

  // For the main thread.
  void Deliver(NodeId from, const peer::Message& message);
  std::shared_ptr<Account> AccountOf(TenantId tenant);
  // For that shard's.
  void Send(uint32_t from, NodeId to, peer::Message message);

  NodeId self() const { return directory.self(); }
  const std::string& nic_name() const { return device_.name; }
  bool uses_streams() const { return backend::NicName::Parse(device_.name)->backend->uses_streams; }
  bool have_threads() const { return have_threads_; }
  uint32_t size() const { return runners_.size(); }
  ShardRunner& operator[](uint32_t index) const { return *runners_.at(index); }
  const std::vector<std::unique_ptr<ShardRunner>>& all() const { return runners_; }
  // By shard; none unless the operator has chosen them.
  const std::vector<unsigned>& cpus() const { return cpus_; }

  Janitor& janitor;
  const Directory& directory;
  PeerLinks& links;
  Placement placement;
  const std::shared_ptr<Account> nic_account = std::make_shared<Account>();

 private:
  // None if it is for no address, and so concerns them all.
  std::optional<uint32_t> AddresseeOf(const peer::Message& message) const;
  bool HasNicFailed() const;
  void RunThreads(const bool& stop);
  void RunShard(ShardRunner& runner);
  void ServeMainLoop();

  EventLoop& main_loop_;
  const bool have_threads_;
  std::vector<unsigned> cpus_;
  std::map<TenantId, std::weak_ptr<Account>> accounts_;
  std::vector<std::unique_ptr<EventLoop>> loops_;
  backend::Device device_;  // the runners have taken its NICs
  std::vector<std::unique_ptr<ShardRunner>> runners_;
  bool threads_end_ = false;
};

}  // namespace freeflow::router
