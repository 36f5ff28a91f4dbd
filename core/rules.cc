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

Decision Rules::Decide(const Gid& from, const Gid& to) const {
  const Subnet::Number source = Subnet::NumberOf(from);
  const Subnet::Number destination = Subnet::NumberOf(to);
  for (size_t i = 0; i < rules_.size(); ++i) {
    const Rule& rule = rules_[i];
    if (rule.from.Contains(source) && rule.to.Contains(destination)) return {rule.allow, i};
  }
  return {.allowed = rules_.empty()};
}

}  // namespace freeflow
