#include "core/policy/rules.h"

namespace freeflow {
namespace {

class Ends {
 public:
  Ends(const Party& from, const Party& to) : from_(from), to_(to) {}

  bool Match(const Rule& rule) const {
    return from_.IsIn(rule.from, rule.allow) && to_.IsIn(rule.to, rule.allow);
  }

 private:
  struct End {
    explicit End(const Party& party)
        : used(Subnet::NumberOf(party.address)),
          other(party.other_address ? Subnet::NumberOf(*party.other_address) : used) {}

    bool IsIn(const Subnets& subnets, bool allows) const {
      return subnets.Contains(used) || (!allows && other != used && subnets.Contains(other));
    }

    Subnet::Number used;
    Subnet::Number other;
  };

  End from_;
  End to_;
};

}  // namespace

Subnet::Number Subnet::NumberOf(const Gid& address) {
  Number number = 0;
  for (const uint8_t byte : address.bytes) number = number << 8 | byte;
  return number;
}

Gid Subnet::AddressAt(Number number) {
  Gid address;
  for (size_t i = address.bytes.size(); i-- > 0; number >>= 8) {
    address.bytes[i] = static_cast<uint8_t>(number);
  }
  return address;
}

Subnets::Subnets(std::span<const Subnet> subnets) {
  if (subnets.size() == 1) only_ = subnets.front();
  if (subnets.size() <= 1) return;
  const Subnet ipv4(Gid::FromIpv4(0), Subnet::kIpv4Offset);
  std::vector<Range> all;
  for (const Subnet& subnet : subnets) {
    if (subnet.first() > ipv4.first() || subnet.last() < ipv4.last() ||
        subnet.Contains(ipv4.first())) {
      all.emplace_back(subnet.first(), subnet.last());
      continue;
    }
    all.emplace_back(subnet.first(), ipv4.first() - 1);
    if (subnet.last() > ipv4.last()) all.emplace_back(ipv4.last() + 1, subnet.last());
  }
  std::ranges::sort(all);
  for (const Range& range : all) {
    if (ranges_.empty() || range.first > ranges_.back().second) ranges_.push_back(range);
    ranges_.back().second = std::max(ranges_.back().second, range.second);
  }
}

bool Subnets::Search(Subnet::Number address) const {
  const auto range = std::ranges::lower_bound(ranges_, address, {}, &Range::second);
  return range != ranges_.end() && range->first <= address;
}

Decision Rules::Decide(const Party& from, const Party& to, Port port) const {
  const Ends ends(from, to);
  for (size_t i = 0; i < rules_.size(); ++i) {
    const Rule& rule = rules_[i];
    if (rule.ports && !(port && rule.ports->Contains(*port))) continue;
    if (ends.Match(rule)) return {rule.allow, i};
  }
  return {.allowed = rules_.empty()};
}

bool Rules::AllowsSomePort(const Party& from, const Party& to) const {
  const Ends ends(from, to);
  std::vector<PortRange> denied;
  for (const Rule& rule : rules_) {
    if (!ends.Match(rule)) continue;
    if (!rule.ports) return rule.allow;
    if (!rule.allow) {
      denied.insert(std::ranges::upper_bound(denied, rule.ports->first, {}, &PortRange::first),
                    *rule.ports);
      continue;
    }
    uint32_t open = rule.ports->first;
    for (const PortRange& range : denied) {
      if (range.first <= open) open = std::max(open, range.last + 1U);
    }
    if (open <= rule.ports->last) return true;
  }
  return rules_.empty();
}

bool Rules::AllowsAnything(const Addresses& one, const Addresses& other) const {
  const auto allows = [&](const Gid& own, const Gid& peer) {
    const Party first(own, one.OtherThan(own));
    const Party second(peer, other.OtherThan(peer));
    return AllowsSomePort(first, second) || AllowsSomePort(second, first);
  };
  const bool by_ipv6 = one.ipv6 && other.ipv6;
  const bool by_ipv4 = one.ipv4 && other.ipv4;
  return (by_ipv6 && allows(*one.ipv6, *other.ipv6)) ||
         ((by_ipv4 || !by_ipv6) && allows(one.Primary(), other.Primary()));
}

bool OutsideAccess::AllowsCall(const Gid& to, Port port) const {
  return std::ranges::any_of(outbound, [&](const Outbound& entry) {
    return entry.to.Contains(to) && (!port || entry.ports.Contains(*port));
  });
}

bool OutsideAccess::AllowsCaller(const Gid& from, uint16_t port, Port host_port) const {
  return std::ranges::any_of(published, [&](const Published& entry) {
    return entry.port == port && entry.from.Contains(from) &&
           host_port.value_or(entry.host_port) == entry.host_port;
  });
}

}  // namespace freeflow
