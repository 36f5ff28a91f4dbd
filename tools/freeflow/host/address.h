// The addresses that a container has in its network namespace, and changes to them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/types/addresses.h"
#include "core/types/result.h"
#include "ffo/base/names/address_text.h"
#include "ffo/base/os/unique_fd.h"

namespace freeflow::cli {

// What --ip was given: "auto", "10.0.0.1" or "fd00::1/64". It is as `claim` takes it
// (ffo/client/api.proto).
Result<ffo::Prefix> ParseContainerAddress(const std::string& text);

struct InterfaceAddress {
  Gid address;
  std::string interface;
  bool up = false;
};

// Those of this namespace that suit a container. Empty if the kernel does not say.
std::vector<InterfaceAddress> ListAddresses();

struct NetworkIdentity {
  Addresses addresses;
  std::string interface;
};

// Each of `current` that this namespace still has stays. Otherwise the first that is neither
// loopback nor link-local takes its place. With no address at all, it is `current` or 127.0.0.1.
NetworkIdentity SurveyAddresses(const NetworkIdentity& current);

// It becomes readable when an address of this namespace comes or goes.
os::UniqueFd WatchAddresses();
// True if it was readable.
bool TakeAddressNews(int watch);

}  // namespace freeflow::cli
