// Between the stored records (records.proto) and the types that the rest of the code uses.
#pragma once

#include <string_view>

#include "core/policy/rules.h"
#include "core/types/addresses.h"
#include "core/types/result.h"
#include "ffo/base/names/address_text.h"
#include "ffo/client/records.pb.h"

namespace freeflow::ffo {

inline constexpr const char* kPolicyIsLost =
    "this host has had a policy, and its store has lost it; give `freeflow apply` your export, or "
    "`{unknown_tenants: allow, tenants: []}` to run without one";

Prefix PrefixOf(const records::Subnet& record);
records::Subnet RecordOf(const Prefix& prefix);
Addresses AddressesOf(const records::Container& container);

// What holds until a policy is applied.
records::Policy OpenPolicy();

// A policy is one value in the store, and etcd limits those.
Result<> CheckSize(const records::Policy& policy);

// The one of that name in a list of a policy, or null.
template <typename List>
const List::value_type* FindNamed(const List& list, std::string_view name) {
  for (const auto& item : list) {
    if (item.name() == name) return &item;
  }
  return nullptr;
}

// `tenant` is null for one that the policy does not name.
Rules RulesOf(const records::Policy& policy, const records::TenantPolicy* tenant);
OutsideAccess OutsideAccessOf(const records::ContainerPolicy& container);

// The record in `bytes`, or as much of it as is sound.
template <typename Record>
Record Decoded(std::string_view bytes) {
  Record record;
  record.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
  return record;
}

}  // namespace freeflow::ffo
