// How a verbs device is to be used. This file makes the choices that hold for any device, and
// backends/rxe and backends/mlx5 add their own.
#pragma once

#include <array>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "backends/interface/backend.h"
#include "backends/verbs/device/attributes.h"
#include "backends/verbs/device_cq.h"
#include "backends/verbs/lender.h"
#include "backends/verbs/qp_quarantine.h"
#include "core/nic/nic.h"

namespace freeflow::verbs {

using backend::Finding;

// What the operator has asked for. The rest is chosen.
struct Selector {
  std::string device;
  std::optional<uint8_t> port;
  std::optional<uint8_t> gid_index;
  backend::WireSettings wire;
};

struct Config {
  std::string device;
  uint8_t port = 0;
  uint8_t gid_index = 0;
  int gid_rank = 0;
  // Those that the port had beside its own. They may be on other networks, so none takes its place.
  std::set<Gid> other_gids;
  uint16_t pkey_index = 0;
  bool always_global = true;  // otherwise a peer in the same subnet is addressed by LID alone
  nic::Capabilities capabilities;
  uint32_t max_cq_entries = 0;
  backend::WireSettings wire;
  ibv_packet_pacing_caps pacing{};
  bool relaxed_ordering = false;  // for regions that ask for it
  backend::Place place;
  // The NICs of all shards have copies of one Config, and so share this.
  std::shared_ptr<RetiredQpns> retired_qpns = std::make_shared<RetiredQpns>();

  uint8_t max_retry_count = 7;
  unsigned invalidation_flag = IBV_WC_WITH_INV;
  ibv_qp* (*create_qp)(ibv_context*, ibv_qp_init_attr_ex*) = ibv_create_qp_ex;
  DeviceCq::Maker create_cq = DeviceCq::Make;
  Lender::Opener open_lender = nullptr;
};

struct Choice {
  std::optional<Config> config;  // none if any finding is an error
  std::vector<Finding> findings;
};

struct Family {
  const char* name;
  bool (*contains)(const DeviceAttributes& device);
  const char* how_to_get_one;
};

Choice ChooseAny(const HostAttributes& host, const Selector& selector, const Family& family);

// The device that the configuration names.
const DeviceAttributes& AttributesOfDevice(const HostAttributes& host, const Config& config);

inline uint32_t MtuBytes(uint8_t mtu) { return 128U << mtu; }

Gid FromVerbs(const ibv_gid& gid);
std::string FormatGid(const ibv_gid& gid);

std::set<Gid> GidsOf(const PortAttributes& port);
// Higher is better, and 0 is of no use.
int RankOf(const ibv_gid_entry& entry);
// The index of that partition in the port's table. With none, the first.
std::optional<uint16_t> FindPkey(const PortAttributes& port, std::optional<uint16_t> pkey);

// False for a peer in another InfiniBand subnet whose GID does not say how to get there.
bool HasPathTo(const Config& config, const nic::Address& peer);
ibv_ah_attr PathTo(const Config& config, const nic::QpSettings& settings);

}  // namespace freeflow::verbs
