// What a host is started with and then keeps: flags that `freeflow up` passes on to its daemons.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ffo/node_address.h"
#include "ffo/token.h"
#include "ffr/admin/listen_address.h"

namespace freeflow::admin {

struct Settings {
  // Those that are set, each as one word.
  std::vector<std::string> AsFlags() const;

  std::optional<std::string> nic;
  // None, one for all priorities, or one each from low to high.
  std::vector<unsigned> traffic_classes;
  std::vector<unsigned> service_levels;
  std::optional<std::string> name;
  std::optional<std::string> scheduler;
  std::optional<unsigned> shards;
  std::optional<std::string> shard_cpus;
  std::optional<std::string> metrics;
  std::optional<std::string> orchestrator_metrics;
  std::optional<std::string> store;
  std::optional<std::string> advertise;
  std::optional<std::string> token_file;
  bool accept_processes = false;
  bool no_encryption = false;
  // All three, or none.
  std::optional<std::string> etcd_ca;
  std::optional<std::string> etcd_cert;
  std::optional<std::string> etcd_key;
};

// Checks that they fit together, and fills in the addresses that follow from others.
os::MaybeFailure CompleteSettings(Settings& settings);

// Of complete settings.
os::Result<NodeId> NodeOf(const Settings& settings);
// One for each shard, or none.
os::Result<std::vector<unsigned>> ShardCpusOf(const Settings& settings);
os::Result<ffo::Token> TokenOf(const Settings& settings);
// `flag` is one of the two for metrics, and is set.
ListenAddress AddressIn(const std::optional<std::string>& flag);

}  // namespace freeflow::admin
