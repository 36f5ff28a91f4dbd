// A tenant's security group: which of its addresses may reach which.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/types/addresses.h"
#include "core/types/ids.h"

namespace freeflow {

// An IPv4 prefix counts the 96 bits that map it into a GID, and an IPv6 one holds no IPv4 address.
// The default holds every address.
class Subnet {
 public:
  static constexpr int kIpv4Offset = 96;

  Subnet() = default;
  Subnet(const Gid& base, int prefix_bits)
      : mask_(prefix_bits >= 128 ? ~Number{0} : ~(~Number{0} >> std::max(prefix_bits, 0))),
        base_(NumberOf(base) & mask_),
        ipv6_(!base.IsIpv4()) {}

  using Number = __uint128_t;
  static Number NumberOf(const Gid& address);
  static Gid AddressAt(Number number);

  bool Contains(Number address) const {
    return (address & mask_) == base_ && !(ipv6_ && address >> 32 == 0xffff);
  }
  bool Contains(const Gid& address) const { return Contains(NumberOf(address)); }
  Number first() const { return base_; }
  Number last() const { return base_ | ~mask_; }
  bool operator==(const Subnet&) const = default;

 private:
  Number mask_ = 0;
  Number base_ = 0;
  bool ipv6_ = false;
};

// Any number of subnets. The default holds every address.
class Subnets {
 public:
  Subnets() = default;
  Subnets(const Gid& base, int prefix_bits) : only_(base, prefix_bits) {}
  // With none, it is the default.
  explicit Subnets(std::span<const Subnet> subnets);

  bool Contains(Subnet::Number address) const {
    return ranges_.empty() ? only_.Contains(address) : Search(address);
  }

 private:
  using Range = std::pair<Subnet::Number, Subnet::Number>;  // its first address and its last

  bool Search(Subnet::Number address) const;

  Subnet only_;
  std::vector<Range> ranges_;  // if there are several: in order, and apart
};

struct PortRange {
  uint16_t first = 0;
  uint16_t last = UINT16_MAX;

  bool Contains(uint16_t port) const { return first <= port && port <= last; }
  bool operator==(const PortRange&) const = default;
};

// The RDMA-CM port that traffic was started on. None if RDMA-CM had no part in it.
using Port = std::optional<uint16_t>;

struct Rule {
  bool allow = false;
  Subnets from;
  Subnets to;
  std::optional<PortRange> ports;  // with these, it matches only traffic that has a port
};

struct Decision {
  bool allowed = false;
  std::optional<size_t> rule;  // the index of the one that matched
};

// One end of some traffic.
struct Party {
  Party(const Gid& used, const std::optional<Gid>& unused = {})  // NOLINT(*-explicit-constructor)
      : address(used), other_address(unused) {}

  Gid address;
  std::optional<Gid> other_address;  // of its container
};

// A rule that allows matches the addresses in use, and one that denies matches their containers'
// other addresses too. With no rules, all is allowed. Otherwise the first that matches decides, and
// the rest is denied.
class Rules {
 public:
  Rules() = default;
  explicit Rules(std::vector<Rule> rules)
      : rules_(std::move(rules)),
        names_ports_(
            std::ranges::any_of(rules_, [](const Rule& rule) { return rule.ports.has_value(); })),
        has_denials_(!std::ranges::all_of(rules_, &Rule::allow)) {}

  bool empty() const { return rules_.empty(); }
  bool names_ports() const { return names_ports_; }
  bool has_denials() const { return has_denials_; }
  Decision Decide(const Party& from, const Party& to, Port port = {}) const;
  bool Allows(const Party& from, const Party& to, Port port = {}) const {
    return rules_.empty() || Decide(from, to, port).allowed;
  }
  // Whether two containers may talk at all: in some direction, family and port.
  bool AllowsAnything(const Addresses& one, const Addresses& other) const;

 private:
  bool AllowsSomePort(const Party& from, const Party& to) const;

  std::vector<Rule> rules_;
  bool names_ports_ = false;
  bool has_denials_ = false;
};

// What a container may do with hosts that run no FreeFlow. By default, nothing.
struct OutsideAccess {
  struct Outbound {
    Subnet to;
    PortRange ports;
    bool operator==(const Outbound&) const = default;
  };
  // Entries with one `host_port` have one `port`.
  struct Published {
    uint16_t port = 0;
    uint16_t host_port = 0;
    Subnet from;
    bool operator==(const Published&) const = default;
  };

  std::vector<Outbound> outbound;
  std::vector<Published> published;

  bool empty() const { return outbound.empty() && published.empty(); }
  // A port that is left out stands for any.
  bool AllowsCall(const Gid& to, Port port) const;
  bool AllowsCaller(const Gid& from, uint16_t port, Port host_port = {}) const;
  bool operator==(const OutsideAccess&) const = default;
};

}  // namespace freeflow
