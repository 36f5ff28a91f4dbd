// Protection domains and memory regions.
#include "core/commands.h"
#include "core/keys.h"

namespace freeflow {
namespace {

constexpr Refusal kCannotPin{
    EFAULT,
    "the kernel does not pin a MAP_SHARED file on a disk for writing, nor a "
    "hole in a file in memory; register the first for reading only, and fill the second"};

Verdict CheckRegion(const Command& command, const abi::RegisterMemory& request) {
  const uint64_t size = command.memory.size;
  if ((request.access &
       ~(access_flag::kAll | access_flag::kBindWindow | access_flag::kRelaxedOrdering)) != 0) {
    return Refusal{EOPNOTSUPP, "the device lacks one of those access flags; clear it"};
  }
  if ((request.access & access_flag::kNeedLocalWrite) != 0 &&
      (request.access & access_flag::kLocalWrite) == 0) {
    return Refusal{EINVAL, "remote write and atomic access need IBV_ACCESS_LOCAL_WRITE too"};
  }
  if (size == 0 || request.address + size < request.address) {
    return Refusal{EINVAL, "the region is empty or wraps around; check its length"};
  }
  const Usage& usage = command.context.container->usage;
  const abi::Limits& limits = command.shard.limits;
  if (usage.regions >= limits.regions) {
    return Refusal{ENOMEM, "the container has as many regions as max_mr allows; deregister some"};
  }
  if (size > limits.registered_bytes - usage.registered_bytes) {
    return Refusal{ENOMEM,
                   "the container's regions would pass max_mr_size in all; deregister some"};
  }
  return std::nullopt;
}

nic::RegisterMemory PhysicalOf(const Region& region) {
  const SharedMemory& memory = region.memory;
  const bool mapped = memory.relayed == nullptr;
  return {.pd = region.pd->physical,
          .memory = {memory.data, mapped ? memory.size : 0},
          .address = region.creation.address,
          .access = region.creation.access,
          .loss = memory.loss,
          .relayed = memory.relayed,
          .relayed_bytes = mapped ? 0 : memory.size};
}

void EraseRegion(Context& context, Region& region) {
  Usage& usage = context.container->usage;
  --usage.regions;
  usage.registered_bytes -= region.memory.size;
  --region.pd->users;
  context.regions.erase(RegionHandle{region.creation.region});
}

}  // namespace

Verdict Run(const Command& command, const abi::CreatePd& request) {
  Usage& usage = command.context.container->usage;
  if (command.context.pds.contains(request.pd)) return kHandleTaken;
  if (usage.pds >= command.shard.limits.pds) {
    return Refusal{ENOMEM, "the container has as many PDs as max_pd allows; free some"};
  }
  ++usage.pds;
  command.shard.AskNic(nic::CreatePd{}, [command, request](const nic::ControlResult& result) {
    if (result.error != 0) {
      --command.context.container->usage.pds;
      command.reply(NicRefusal(result.error));
      return;
    }
    // Random, so that a restarted node does not repeat one that a peer has keys cached under.
    command.context.pds[request.pd] = {result.pd, peer::DomainId{command.shard.host.Random()},
                                       command.lease};
    command.reply({});
  });
  return std::nullopt;
}

Verdict Run(const Command& command, const abi::DestroyPd& request) {
  const Pd* pd = Find(command.context.pds, request.pd);
  if (pd == nullptr) return kNoSuchObject;
  if (pd->users != 0) {
    return Refusal{EBUSY, "the PD still has QPs, SRQs, regions or windows; destroy them first"};
  }
  command.shard.AskNic(nic::DestroyPd{pd->physical}, [command, request](const nic::ControlResult&) {
    command.context.pds.erase(request.pd);
    --command.context.container->usage.pds;
    command.reply({});
  });
  return std::nullopt;
}

Verdict Run(const Command& command, const abi::RegisterMemory& request) {
  Context& context = command.context;
  Container& container = *context.container;
  Pd* pd = Find(context.pds, request.pd);
  if (pd == nullptr) return kNoSuchObject;
  if (context.regions.contains(request.region)) return kHandleTaken;
  if (Verdict refusal = CheckRegion(command, request)) return refusal;
  const std::optional<VirtualKey> inherited = command.inheritance.key;
  if (inherited && container.regions.contains(*inherited)) return kHandleTaken;

  // The key is reserved from here on, but leads to nic::kNoKey until the NIC is done.
  Region& region = context.regions[request.region];
  region = {request, pd, command.memory,
            inherited ? *inherited : NewRegionKey(command.shard, container), command.lease};
  container.regions[region.key] = &region;
  ++pd->users;
  ++context.container->usage.regions;
  context.container->usage.registered_bytes += region.memory.size;

  if (context.IsAway()) {
    command.reply({});
    return std::nullopt;
  }
  command.shard.AskNic(PhysicalOf(region), [command, &region](const nic::ControlResult& result) {
    if (result.error != 0) {
      RevokeKey(command.shard, command.context, region);
      EraseRegion(command.context, region);
      command.reply(result.error == EFAULT ? kCannotPin.ToReply() : NicRefusal(result.error));
      return;
    }
    SettleKey(*command.context.container, region, result, /*may_change=*/true);
    command.reply({.key = region.key});
  });
  return std::nullopt;
}

Verdict Run(const Command& command, const abi::ReturnRegion& request) {
  Region* region = Find(command.context.regions, request.region);
  if (region == nullptr || region->memory.data != nullptr || region->memory.relayed != nullptr)
    return kNoSuchObject;
  if (command.memory.size != region->memory.size || request.access != region->creation.access)
    return Refusal{EINVAL, "the region is not as it was registered; register it anew"};
  region->memory = command.memory;
  command.shard.AskNic(PhysicalOf(*region), [command, region](const nic::ControlResult& result) {
    if (result.error == 0)
      SettleKey(*command.context.container, *region, result, /*may_change=*/false);
    command.reply(result.error == 0 ? abi::Reply{} : NicRefusal(result.error));
  });
  return std::nullopt;
}

Verdict Run(const Command& command, const abi::DeregisterMemory& request) {
  Region* region = Find(command.context.regions, request.region);
  if (region == nullptr) return kNoSuchObject;
  if (region->windows != 0) {
    return Refusal{EBUSY, "windows are bound to the region; unbind or deallocate them first"};
  }
  RevokeKey(command.shard, command.context, *region);
  const auto finish = [command, region](const nic::ControlResult&) {
    EraseRegion(command.context, *region);
    command.reply({});
  };
  if (region->local_key == nic::kNoKey) {
    finish({});  // its move was called off before the program had brought it
  } else {
    command.shard.AskNic(nic::DeregisterMemory{region->local_key}, finish);
  }
  return std::nullopt;
}

}  // namespace freeflow
