#include "core/context_life.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "core/cm_commands.h"
#include "core/cm_ids.h"
#include "core/doorbells.h"
#include "core/events.h"
#include "core/presence.h"
#include "core/quotas.h"

namespace freeflow {
namespace {

// Bounds how long freeing a large context keeps a poll from its other work.
constexpr size_t kDestroysAtOnce = 64;

void ContinueClosing(ShardState& shard, ContextId id);

void ContinueClosingLater(ShardState& shard, const Context& context) {
  shard.deferred.emplace_back([&shard, id = context.id] { ContinueClosing(shard, id); });
}

// False if there are no such objects left.
template <typename Request, typename Map>
bool DestroySome(ShardState& shard, Context& context, const Map& objects) {
  std::vector<Request> requests;
  for (auto it = objects.begin(); it != objects.end() && requests.size() < kDestroysAtOnce; ++it) {
    if constexpr (std::is_same_v<Request, abi::DestroyChannel>) {
      if (it->first == abi::kAsyncChannel) continue;
    }
    requests.push_back({it->first});
  }
  for (const Request& request : requests) {
    Execute({shard, context, {}, {}, [](const abi::Reply&) {}}, request);
  }
  return !requests.empty();
}

bool DestroySomeCmIds(ShardState& shard, Context& context) {
  if (context.cm_ids.empty()) return false;
  for (size_t i = 0; i < kDestroysAtOnce && !context.cm_ids.empty(); ++i)
    DestroyCmId(shard, context.cm_ids.begin()->second);
  ContinueClosingLater(shard, context);
  return true;
}

void ContinueClosing(ShardState& shard, ContextId id) {
  Context* context = Find(shard.contexts, id);
  if (context == nullptr || context->open_commands != 0) return;
  if (DestroySome<abi::DestroyQp>(shard, *context, context->qps) ||
      DestroySomeCmIds(shard, *context) ||
      DestroySome<abi::DestroySrq>(shard, *context, context->srqs) ||
      DestroySome<abi::DestroyCq>(shard, *context, context->cqs) ||
      DestroySome<abi::DestroyChannel>(shard, *context, context->channels) ||
      DestroySome<abi::DestroyWindow>(shard, *context, context->windows) ||
      DestroySome<abi::DeregisterMemory>(shard, *context, context->regions) ||
      DestroySome<abi::DestroyPd>(shard, *context, context->pds)) {
    return;
  }
  Container& container = *context->container;
  const auto on_closed = std::move(context->on_closed);
  shard.contexts.erase(id);
  --container.usage.contexts;
  ReapContainer(shard, container);
  if (on_closed) on_closed();
}

// These are for the host to answer.
template <typename Request>
  requires std::is_same_v<Request, abi::Hello> || std::is_same_v<Request, abi::AtRest> ||
           std::is_same_v<Request, abi::OpenRelay>
Verdict Run(const Command& /*command*/, const Request& /*request*/) {
  return Refusal{EPROTO, "the context is open already; connect again for another"};
}

}  // namespace

Verdict OpenContext(ShardState& shard, ContainerId container_id, ContextId id, SharedMemory page) {
  Container* container = Find(shard.containers, container_id);
  if (container == nullptr || container->removed) {
    return Refusal{ENODEV, "the container has ended; start the program with `freeflow run`"};
  }
  if (container->moving) return kMoving;
  if (!HoldsRing(page, sizeof(abi::DoorbellPage))) return kBadRingMemory;
  if (container->usage.contexts >= shard.limits.contexts) {
    return Refusal{ENOMEM, "the container has too many open devices; close some"};
  }
  MapPage(shard, InsertContext(shard, *container, id, std::move(page)));
  return std::nullopt;
}

Context& InsertContext(ShardState& shard, Container& container, ContextId id, SharedMemory page) {
  ++container.usage.contexts;
  Context& context = shard.contexts[id];
  context.id = id;
  context.container = &container;
  context.page = shard.spare_page.get();
  context.page_memory = std::move(page);
  context.channels[abi::kAsyncChannel].handle = abi::kAsyncChannel;
  return context;
}

ReplyOnce OpenCommand(ShardState& shard, Context& context, ReplyOnce reply) {
  ++context.open_commands;
  return [&shard, &context, reply = std::move(reply)](const abi::Reply& result) {
    --context.open_commands;
    if (!context.closing) {
      if (!context.close_wanted) reply(result);
    } else if (context.open_commands == 0) {
      ContinueClosingLater(shard, context);
    }
  };
}

void Execute(Command command, const abi::Request& request) {
  command.reply = OpenCommand(command.shard, command.context, std::move(command.reply));
  Verdict refusal = TakeLease(command, request);
  if (!refusal) refusal = std::visit([&](const auto& body) { return Run(command, body); }, request);
  if (refusal) command.reply(refusal->ToReply());
}  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks): it loses track inside std::function

void CloseContext(ShardState& shard, Context& context) {
  if (context.presence == Presence::kHere) return DiscardContext(shard, context);
  context.close_wanted = true;
  shard.ReviewMovesSoon();
}

void DiscardContext(ShardState& shard, Context& context) {
  if (const auto reply = std::exchange(context.on_resumed, nullptr))
    reply(Refusal{ECANCELED, "the move has been called off"}.ToReply());
  if (std::exchange(context.closing, true)) return;
  if (const auto held = std::exchange(context.held, std::nullopt))
    shard.held_requests.erase({held->due, context.id});
  if (std::exchange(context.active, false)) std::erase(shard.active_contexts, &context);
  // Nothing more is sent, however long the QPs take to go.
  for (auto& [handle, qp] : context.qps) qp.send.open = false;
  ContinueClosingLater(shard, context);
}

void ReapContainer(ShardState& shard, Container& container) {
  if (!container.removed || container.moving || container.usage.contexts != 0) return;
  Tenant& tenant = *container.tenant;
  std::erase(tenant.containers, &container);
  shard.policy.RemoveContainer(container.id, shard.now);
  if (tenant.containers.empty()) {
    shard.policy.RemoveTenant(tenant.id);
    shard.limit_reviews.erase({tenant.shared.next_review, tenant.id});
    shard.tenants.erase(TenantId{tenant.id});
  }
  shard.containers.erase(ContainerId{container.id});
}

}  // namespace freeflow
