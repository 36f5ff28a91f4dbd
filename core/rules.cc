#include "core/rules.h"

namespace freeflow {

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

Decision Rules::Decide(const Gid& from, const Gid& to, Port port) const {
  const Subnet::Number source = Subnet::NumberOf(from);
  const Subnet::Number destination = Subnet::NumberOf(to);
  for (size_t i = 0; i < rules_.size(); ++i) {
    const Rule& rule = rules_[i];
    if (rule.ports && !(port && rule.ports->Contains(*port))) continue;
    if (rule.from.Contains(source) && rule.to.Contains(destination)) return {rule.allow, i};
  }
  return {.allowed = rules_.empty()};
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
