// What a host is started with and then keeps: flags that `freeflow up` passes on to its daemons.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ffo/base/host/listen_address.h"
#include "ffo/base/names/node_address.h"
#include "ffo/base/names/token.h"

namespace freeflow::admin {

inline constexpr int kOomScoreOfDaemons = -999;

enum class Mode : uint8_t { kAdaptive, kFastpath, kLowCpu };
inline constexpr std::array<std::string_view, 3> kModeNames = {"adaptive", "fastpath", "lowcpu"};
std::optional<Mode> ParseMode(std::string_view name);

struct Settings {
  // Those that are set, each as one word.
  std::vector<std::string> AsFlags() const;
  // The Helm chart starts the router so, and its node agent is the orchestrator.
  bool on_kubernetes() const { return store == "kubernetes"; }

  std::optional<std::string> nic;
  // None, one for all priorities, or one each from low to high.
  std::vector<unsigned> traffic_classes;
  std::vector<unsigned> service_levels;
  std::optional<uint16_t> pkey;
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
Result<> CompleteSettings(Settings& settings);

// Of complete settings.
Result<NodeId> NodeOf(const Settings& settings);
// One for each shard, or none.
Result<std::vector<unsigned>> ShardCpusOf(const Settings& settings);
Result<ffo::Token> TokenOf(const Settings& settings);
// `flag` is one of the two for metrics, and is set.
ListenAddress AddressIn(const std::optional<std::string>& flag);

}  // namespace freeflow::admin
