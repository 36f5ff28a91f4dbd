// A tenant's security group: which of its addresses may reach which.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/ids.h"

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

 private:
  Number mask_ = 0;
  Number base_ = 0;
  bool ipv6_ = false;
};

struct Rule {
  bool allow = false;
  Subnet from;
  Subnet to;
};

struct Decision {
  bool allowed = false;
  std::optional<size_t> rule;  // the index of the one that matched
};

// With no rules, all is allowed. Otherwise the first that matches decides, and the rest is denied.
class Rules {
 public:
  Rules() = default;
  explicit Rules(std::vector<Rule> rules) : rules_(std::move(rules)) {}

  Decision Decide(const Gid& from, const Gid& to) const;
  bool AllowsDatagram(const Gid& from, const Gid& to) const {
    return rules_.empty() || Decide(from, to).allowed;
  }
  // Neither of two QPs is the one that starts, so either direction is enough.
  bool AllowsConnection(const Gid& one, const Gid& other) const {
    return AllowsDatagram(one, other) || Decide(other, one).allowed;
  }

 private:
  std::vector<Rule> rules_;
};

}  // namespace freeflow
