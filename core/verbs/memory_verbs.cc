#include "core/verbs/memory_verbs.h"

#include <cerrno>
#include <optional>

#include "core/datapath/windows.h"
#include "core/device/keys.h"

namespace freeflow {
namespace {

constexpr Refusal kCannotPin{
    EFAULT,
    "the kernel pins no MAP_SHARED disk file for writing, no hole in a memory file, and on Linux "
    "6.1 no read-only shared mapping; register it for reading, fill it, or map it writable"};
constexpr Refusal kNoDmaBuf{
    EINVAL, "the descriptor is no dma-buf, or the range lies past its end; check both"};
constexpr Refusal kHasWindows{EBUSY,
                              "windows are bound to the region; unbind or deallocate them first"};

nic::RegisterMemory PhysicalOf(const Region& region) {
  const SharedMemory& memory = region.memory;
  std::byte* data = memory.joined ? memory.joined.get() : memory.data;
  const bool mapped = data != nullptr;
  return {.pd = region.pd->physical,
          .memory = {data, mapped ? memory.size : 0},
          .address = region.creation.address,
          .access = region.creation.access,
          .loss = memory.loss,
          .relayed = memory.relayed,
          .runs = mapped ? nullptr : memory.runs,
          .dma_buf = memory.dma_buf ? std::optional(nic::DmaBuf{*memory.dma_buf, memory.origin})
                                    : std::nullopt,
          .unmapped_bytes = mapped ? 0 : memory.size};
}

abi::Reply FinishRegistering(const Context& context, Region& region,
                             const nic::ControlResult& result, bool may_change_key) {
  // The NIC holds a dma-buf from here on, so the descriptor can go.
  if (region.memory.dma_buf) region.memory.mapping.reset();
  region.memory.joined.reset();
  if (region.memory.dma_buf && result.error == EINVAL) return kNoDmaBuf.ToReply();
  if (result.error != 0)
    return result.error == EFAULT ? kCannotPin.ToReply() : NicRefusal(result.error);
  SettleKey(context, region, result, may_change_key);
  return {.key = region.key};
}

void EraseRegion(Context& context, Region& region) {
  Usage& usage = context.container->usage;
  --usage.regions;
  usage.registered_bytes -= region.memory.size;
  --region.pd->users;
  context.regions.erase(RegionHandle{region.creation.region});
}

void EraseWindow(Context& context, Window& window) {
  Unbind(window);
  --window.pd->users;
  --context.container->usage.windows;
  context.window_by_stem.erase(window.stem);
  context.windows.erase(WindowHandle{window.creation.window});
}

}  // namespace

MemoryVerbs::MemoryVerbs(Runtime& runtime, RkeyCache& rkeys) : runtime_(runtime), rkeys_(rkeys) {}

Verdict MemoryVerbs::CheckRegion(const Command& command, const abi::RegisterMemory& request) {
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
  const abi::Limits& limits = runtime_.limits();
  if (usage.regions >= limits.regions) {
    return Refusal{ENOMEM, "the container has as many regions as max_mr allows; deregister some"};
  }
  if (size > limits.registered_bytes - usage.registered_bytes) {
    return Refusal{ENOMEM,
                   "the container's regions would pass max_mr_size in all; deregister some"};
  }
  return {};
}

Verdict MemoryVerbs::Run(const Command& command, const abi::CreatePd& request) {
  Usage& usage = command.context.container->usage;
  if (command.context.pds.contains(request.pd)) return kHandleTaken;
  if (usage.pds >= runtime_.limits().pds) {
    return Refusal{ENOMEM, "the container has as many PDs as max_pd allows; free some"};
  }
  ++usage.pds;
  nic::CreatePd physical;
  if (MayBorrow(command.context))
    physical.borrower = {command.context.container->id, command.context.id};
  runtime_.AskNic(*command.context.rail, physical,
                  [this, command, request](const nic::ControlResult& result) {
                    if (result.error != 0) {
                      --command.context.container->usage.pds;
                      command.reply(NicRefusal(result.error));
                      return;
                    }
                    // Random, so that a restarted node does not repeat one that a peer has keys
                    // cached under.
                    command.context.pds[request.pd] = {
                        result.pd, peer::DomainId{runtime_.host().Random()}, command.lease};
                    command.reply({});
                  });
  return {};
}

Verdict MemoryVerbs::Run(const Command& command, const abi::DestroyPd& request) {
  const Pd* pd = Find(command.context.pds, request.pd);
  if (pd == nullptr) return kNoSuchObject;
  if (pd->users != 0) {
    return Refusal{EBUSY, "the PD still has QPs, SRQs, regions or windows; destroy them first"};
  }
  runtime_.AskNic(*command.context.rail, nic::DestroyPd{pd->physical},
                  [this, command, request](const nic::ControlResult&) {
                    command.context.pds.erase(request.pd);
                    --command.context.container->usage.pds;
                    command.reply({});
                  });
  return {};
}

Verdict MemoryVerbs::Run(const Command& command, const abi::RegisterMemory& request) {
  Context& context = command.context;
  Container& container = *context.container;
  Pd* pd = Find(context.pds, request.pd);
  if (pd == nullptr) return kNoSuchObject;
  if (context.regions.contains(request.region)) return kHandleTaken;
  RETURN_IF_ERROR(CheckRegion(command, request));
  const std::optional<VirtualKey> inherited = command.inheritance.key;
  if (inherited && container.regions.contains(*inherited)) return kHandleTaken;

  // The key is reserved from here on, but leads to nic::kNoKey until the NIC is done.
  Region& region = context.regions[request.region];
  region = {request, pd, command.memory,
            inherited ? *inherited : NewRegionKey(runtime_.host(), container), command.lease};
  container.regions[region.key] = &region;
  ++pd->users;
  ++context.container->usage.regions;
  context.container->usage.registered_bytes += region.memory.size;

  if (context.IsAway()) {
    command.reply({});
    return {};
  }
  runtime_.AskNic(*command.context.rail, PhysicalOf(region),
                  [this, command, &region](const nic::ControlResult& result) {
                    const abi::Reply reply =
                        FinishRegistering(command.context, region, result, /*may_change_key=*/true);
                    if (reply.error != 0) {
                      rkeys_.RevokeKey(command.context, region);
                      EraseRegion(command.context, region);
                    }
                    command.reply(reply);
                  });
  return {};
}

Verdict MemoryVerbs::Run(const Command& command, const abi::ReturnRegion& request) {
  Region* region = Find(command.context.regions, request.region);
  if (region == nullptr || region->memory.IsPresent()) return kNoSuchObject;
  if (command.memory.size != region->memory.size || request.access != region->creation.access)
    return Refusal{EINVAL, "the region is not as it was registered; register it anew"};
  region->memory = command.memory;
  runtime_.AskNic(*command.context.rail, PhysicalOf(*region),
                  [this, command, region](const nic::ControlResult& result) {
                    command.reply(FinishRegistering(command.context, *region, result,
                                                    /*may_change_key=*/false));
                  });
  return {};
}

void MemoryVerbs::Release(const Command& command, Region& region, VirtualKey key_in_reply) {
  const auto finish = [command, &region, key_in_reply](const nic::ControlResult&) {
    EraseRegion(command.context, region);
    command.reply({.key = key_in_reply});
  };
  if (region.lkey == nic::kNoKey) {
    finish({});  // its migration was aborted before the program had brought it
  } else {
    runtime_.AskNic(*command.context.rail, nic::DeregisterMemory{region.lkey}, finish);
  }
}

Verdict MemoryVerbs::Run(const Command& command, const abi::DeregisterMemory& request) {
  Region* region = Find(command.context.regions, request.region);
  if (region == nullptr) return kNoSuchObject;
  if (region->windows != 0) return kHasWindows;
  rkeys_.RevokeKey(command.context, *region);
  Release(command, *region, {});
  return {};
}

Verdict MemoryVerbs::Run(const Command& command, const abi::ReplaceRegion& request) {
  Context& context = command.context;
  Container& container = *context.container;
  Region* region = Find(context.regions, request.region);
  Region* successor = Find(context.regions, request.successor);
  if (region == nullptr || successor == nullptr || region == successor) return kNoSuchObject;
  if (region->windows != 0) return kHasWindows;
  rkeys_.RevokeKey(context, *region);
  if (container.grant.outside.empty()) {
    rkeys_.RevokeKey(context, *successor);
    successor->key = region->key;
    container.regions[successor->key] = successor;
    container.virtual_regions += HasVirtualKey(context, *successor);
  }
  // A peer that still had the old translation would fail with a key that the program may use again.
  rkeys_.AwaitRevocation(context, *region, [this, command, region, key = successor->key] {
    Release(command, *region, key);
  });
  return {};
}

Verdict MemoryVerbs::Run(const Command& command, const abi::CreateWindow& request) {
  Context& context = command.context;
  Container& container = *context.container;
  Pd* pd = Find(context.pds, request.pd);
  const std::optional<VirtualKey> inherited = command.inheritance.key;
  if (pd == nullptr) return kNoSuchObject;
  if (context.windows.contains(request.window) ||
      (inherited && container.windows.contains(StemOf(*inherited)))) {
    return kHandleTaken;
  }
  if (request.type != WindowType::kType1 && request.type != WindowType::kType2) {
    return Refusal{EINVAL, "no such type of window; use IBV_MW_TYPE_1 or IBV_MW_TYPE_2"};
  }
  if (context.container->usage.windows >= runtime_.limits().windows) {
    return Refusal{ENOMEM, "the container has as many windows as max_mw allows; deallocate some"};
  }

  Window& window = context.windows[request.window];
  window = {request, pd, inherited ? *inherited : NewWindowKey(runtime_.host(), container),
            command.lease};
  container.windows[StemOf(window.key)] = &window;
  ++pd->users;
  ++context.container->usage.windows;
  runtime_.AskNic(*command.context.rail, nic::CreateWindow{pd->physical, request.type},
                  [this, command, &window](const nic::ControlResult& result) {
                    if (result.error != 0) {
                      rkeys_.RevokeKey(command.context, window);
                      EraseWindow(command.context, window);
                      command.reply(NicRefusal(result.error));
                      return;
                    }
                    window.stem = result.rkey;
                    command.context.window_by_stem[window.stem] = &window;
                    command.reply({.key = window.key});
                  });
  return {};
}

Verdict MemoryVerbs::Run(const Command& command, const abi::DestroyWindow& request) {
  Window* window = Find(command.context.windows, request.window);
  if (window == nullptr) return kNoSuchObject;
  rkeys_.RevokeKey(command.context, *window);
  runtime_.AskNic(*command.context.rail, nic::DestroyWindow{window->stem},
                  [this, command, window](const nic::ControlResult&) {
                    EraseWindow(command.context, *window);
                    command.reply({});
                  });
  return {};
}

}  // namespace freeflow
