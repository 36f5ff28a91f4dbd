// Counts what each new object takes against its container's and its tenant's quotas, and against
// the NIC's reserve.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/runtime/runtime.h"
#include "core/verbs/command.h"

namespace freeflow {

// What a request would make.
struct ResourceNeed {
  std::optional<Resource> object;
  uint64_t shared_bytes = 0;
  uint64_t nic_queue_bytes = 0;

  uint64_t Of(Resource resource) const {
    return resource == Resource::kMemory ? shared_bytes + nic_queue_bytes : object == resource;
  }
};

class Quotas {
 public:
  explicit Quotas(Runtime& runtime);

  // Sets the command's lease, unless a quota or the NIC's reserve forbids what it would make.
  Verdict TakeLease(Command& command, const abi::Request& request);
  // The device's limits, lowered to the container's quotas.
  abi::Limits LimitsFor(const Container& container) const;
  // An upper estimate of what the NIC and its driver allocate in the router, completions included.
  uint64_t NicQueueBytes(const abi::CreateQp& request, bool is_lent = false) const;
  uint64_t NicQueueBytes(const abi::CreateSrq& request) const;

  // On the whole host.
  static Holdings HoldingsOf(const Tenant& tenant);
  // How many of a NIC's objects of one kind are for containers that hold more than a few.
  static uint32_t LessReserve(uint32_t count_of_nic);
  // Whether a container that holds that much on another node may come here.
  static Result<> CheckRoom(const Container& container, const Holdings& demand);
  // For a context that is migrating here, which CheckRoom() has judged as a whole.
  static SharedLease LeaseResizedRing(const Container& container, uint64_t bytes);

 private:
  ResourceNeed NeedOf(const Command& command, const abi::Request& request);
  Verdict TakeFromNic(const Command& command, const ResourceNeed& need, Lease& lease);
  uint64_t BytesOfReceives(uint32_t receives, uint32_t sges) const;

  Runtime& runtime_;
  std::vector<std::shared_ptr<Account>> nic_accounts_;  // by rail
};

}  // namespace freeflow
