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
#include "ffr/keeper/keeper.h"
#include "ffr/shard/exports.h"
#include "ffr/shard/placement.h"
#include "ffr/shard/rails.h"
#include "ffr/shard/shard_runner.h"

namespace freeflow::router {

class Shards {
 public:
  Shards(EventLoop& main_loop, const admin::Settings& settings, Janitor& shared_janitor,
         const Directory& host_directory, PeerLinks& host_links);

  // Before anything else.
  Result<> Open(const admin::Daemon& daemon);
  // Serves the shards and the main loop until `stop` is set.
  void Run(const bool& stop);

  void Configure(admin::Mode mode, bool allow_realtime);

  // For the main thread.
  void Deliver(NodeId from, const peer::Message& message);
  std::shared_ptr<Account> AccountOf(TenantId tenant);
  // For that shard's.
  void Send(uint32_t from, NodeId to, peer::Message message);
  // For any thread.
  void OnAddressChanged() {
    main_loop_.Soon([this] { UpdatePorts(); });
  }
  void OnPortChanged() {
    main_loop_.Soon([this] { on_cards_changed(); });
  }
  void OnReclaimNeeded(ContainerId id) {
    main_loop_.Soon([this, id] { on_reclaim_needed(id); });
  }

  Rails& rails() { return rails_; }
  const Rails& rails() const { return rails_; }
  NodeId self() const { return directory.self(); }
  const HostPorts& ports() const { return ports_; }
  // None unless the NIC uses streams.
  std::vector<PeerLinks::SoftPort> SoftPorts() const;
  // Of all shards together.
  RailReport Report(RailId rail) const;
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
  Exports exports;
  Keeper keeper;
  const std::shared_ptr<std::array<Account, kMaxRails>> nic_accounts =
      std::make_shared<std::array<Account, kMaxRails>>();
  // A card has been closed or opened, or its port has gone up or down.
  std::function<void()> on_cards_changed;
  std::function<void(ContainerId)> on_reclaim_needed;

 private:
  // None if it is for no address, and so concerns them all.
  std::optional<uint32_t> AddresseeOf(const peer::Message& message) const;
  bool Vacate(RailId rail);
  void Use(RailId rail, const Card* card);
  void UpdatePorts();
  void RunThreads(const bool& stop);
  void RunShard(ShardRunner& runner);
  void ServeMainLoop();

  EventLoop& main_loop_;
  const bool have_threads_;
  std::vector<unsigned> cpus_;
  std::map<TenantId, std::weak_ptr<Account>> accounts_;
  std::vector<std::unique_ptr<EventLoop>> loops_;
  Rails rails_;
  HostPorts ports_;                 // a copy, since the shards change their NICs' addresses
  std::vector<std::string> nodes_;  // the CPUs near the cards
  std::vector<std::unique_ptr<ShardRunner>> runners_;
  bool threads_end_ = false;
};

}  // namespace freeflow::router
