#include "core/verbs/contexts.h"

#include <cerrno>
#include <variant>
#include <vector>

namespace freeflow {
namespace {

// Bounds how long freeing a large context keeps a poll from its other work.
constexpr size_t kDestroysAtOnce = 64;

template <typename Verbs, typename Request>
constexpr bool kRuns =
    requires(Verbs verbs, Command command, Request request) { verbs.Run(command, request); };

}  // namespace

Contexts::Contexts(Runtime& runtime, Registry& registry, TenantRates& rates, Doorbells& doorbells,
                   RingAttachments& rings, CmVerbs& cm_verbs, MemoryVerbs& memory_verbs,
                   CqVerbs& cq_verbs, SrqVerbs& srq_verbs, QpVerbs& qp_verbs, Quotas& quotas,
                   std::function<void()> wake_migrations)
    : runtime_(runtime),
      registry_(registry),
      rates_(rates),
      doorbells_(doorbells),
      rings_(rings),
      cm_verbs_(cm_verbs),
      memory_verbs_(memory_verbs),
      cq_verbs_(cq_verbs),
      srq_verbs_(srq_verbs),
      qp_verbs_(qp_verbs),
      quotas_(quotas),
      wake_migrations_(std::move(wake_migrations)) {}

void Contexts::ContinueClosingLater(const Context& context) {
  runtime_.Defer([this, id = context.id] { ContinueClosing(id); });
}

// False if there are no such objects left.
template <typename Request, typename Map>
bool Contexts::DestroySome(Context& context, const Map& objects) {
  std::vector<Request> requests;
  for (auto it = objects.begin(); it != objects.end() && requests.size() < kDestroysAtOnce; ++it) {
    if constexpr (std::is_same_v<Request, abi::DestroyChannel>) {
      if (it->first == abi::kAsyncChannel) continue;
    }
    requests.push_back({it->first});
  }
  for (const Request& request : requests) {
    Execute({context, {}, {}, [](const abi::Reply&) {}}, request);
  }
  return !requests.empty();
}

bool Contexts::DestroySomeCmIds(Context& context) {
  if (context.cm_ids.empty()) return false;
  for (size_t i = 0; i < kDestroysAtOnce && !context.cm_ids.empty(); ++i)
    cm_verbs_.DestroyCmId(context.cm_ids.begin()->second);
  ContinueClosingLater(context);
  return true;
}

void Contexts::ContinueClosing(ContextId id) {
  Context* context = registry_.FindContext(id);
  if (context == nullptr || context->open_commands != 0) return;
  if (DestroySome<abi::DestroyQp>(*context, context->qps) || DestroySomeCmIds(*context) ||
      DestroySome<abi::DestroySrq>(*context, context->srqs) ||
      DestroySome<abi::DestroyCq>(*context, context->cqs) ||
      DestroySome<abi::DestroyChannel>(*context, context->channels) ||
      DestroySome<abi::DestroyWindow>(*context, context->windows) ||
      DestroySome<abi::DeregisterMemory>(*context, context->regions) ||
      DestroySome<abi::DestroyPd>(*context, context->pds)) {
    return;
  }
  Container& container = *context->container;
  if (context->can_borrow) context->nic().EndLoan(id);
  const auto on_closed = std::move(context->on_closed);
  registry_.EraseContext(*context);
  ReapContainer(container);
  if (on_closed) on_closed();
}

Verdict Contexts::CheckRail(RailId rail) const {
  const std::span<Rail> rails = runtime_.rails();
  if (Raw(rail) >= rails.size())
    return Refusal{ENODEV, "the host has no card for that device; add one to --nic"};
  if (!rails[Raw(rail)].works)
    return Refusal{ENODEV, "that device's card does not work; see `freeflow status`"};
  return {};
}

Verdict Contexts::OpenContext(ContainerId container_id, ContextId id, RailId rail,
                              SharedMemory page) {
  Container* container = registry_.FindContainer(container_id);
  if (container == nullptr || container->removed) {
    return Refusal{ENODEV, "the container has ended; start the program with `freeflow run`"};
  }
  if (container->migrating) return kMigrating;
  RETURN_IF_ERROR(CheckRail(rail));
  if (!container->grant.rails.Has(rail))
    return Refusal{ENODEV, "the pod has not asked for that rail; add it to its resources"};
  if (!HoldsRing(page, sizeof(abi::DoorbellPage))) return kBadRingMemory;
  if (container->usage.contexts >= runtime_.limits().contexts) {
    return Refusal{ENOMEM, "the container has too many open devices; close some"};
  }
  Context& context = InsertContext(*container, id, rail, std::move(page));
  context.was_reached = false;
  RingAttachments::MapPage(context);
  return {};
}

ReplyOnce Contexts::OpenCommand(Context& context, ReplyOnce reply) {
  ++context.open_commands;
  return [this, &context, reply = std::move(reply)](const abi::Reply& result) {
    --context.open_commands;
    if (!context.closing) {
      if (!context.close_wanted) reply(result);
    } else if (context.open_commands == 0) {
      ContinueClosingLater(context);
    }
  };
}

void Contexts::Execute(Command command, const abi::Request& request) {
  if (Context& context = command.context;
      context.can_borrow && !context.closing && !context.IsAway()) {
    // The program may have seen a completion that the router has yet to hear of.
    doorbells_.AnswerAll(context);
    LentLinks::TakeInvalidations(context);
  }
  command.reply = OpenCommand(command.context, std::move(command.reply));
  Verdict verdict = quotas_.TakeLease(command, request);
  if (verdict)
    verdict = std::visit([&](const auto& body) { return Dispatch(command, body); }, request);
  if (!verdict) command.reply(verdict.error().ToReply());
}  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks): it loses track inside std::function

void Contexts::CloseContext(Context& context) {
  if (context.presence == Presence::kHere) return DiscardContext(context);
  context.close_wanted = true;
  wake_migrations_();
}

void Contexts::DiscardContext(Context& context) {
  if (const auto reply = std::exchange(context.on_resumed, nullptr))
    reply(Refusal{ECANCELED, "the migration has been aborted"}.ToReply());
  if (std::exchange(context.closing, true)) return;
  throttle_.Cancel(context);
  DirectLinks::Withdraw(context);
  doorbells_.Deactivate(context);
  // Nothing more is sent, however long the QPs take to go.
  for (auto& [handle, qp] : context.qps) qp.send.open = false;
  // A verb may be waiting for a library that has gone.
  for (auto& [handle, qp] : context.qps) {
    if (qp.lent && qp.link.on_settled) std::exchange(qp.link.on_settled, nullptr)(ECANCELED);
  }
  ContinueClosingLater(context);
}

// Hands the request to the class that runs its kind.
template <typename Request>
Verdict Contexts::Dispatch(const Command& command, const Request& request) {
  if constexpr (kRuns<MemoryVerbs, Request>) {
    return memory_verbs_.Run(command, request);
  } else if constexpr (kRuns<CqVerbs, Request>) {
    return cq_verbs_.Run(command, request);
  } else if constexpr (kRuns<SrqVerbs, Request>) {
    return srq_verbs_.Run(command, request);
  } else if constexpr (kRuns<QpVerbs, Request>) {
    return qp_verbs_.Run(command, request);
  } else if constexpr (std::is_convertible_v<Request, abi::CmRequest>) {
    // In the next poll, which knows the time.
    runtime_.Defer(
        [this, command, request] { command.reply(cm_verbs_.Run(command.context, request)); });
    return {};
  } else if constexpr (std::is_same_v<Request, abi::AskIfReached>) {
    if (!command.context.was_reached) return Refusal{ENODATA, "no peer has reached the context"};
    command.reply({});
    return {};
  } else {
    // The host answers some of the others, and a migration the rest.
    return Refusal{EPROTO, "the context is open already; connect again for another"};
  }
}

Context& Contexts::InsertContext(Container& container, ContextId id, RailId rail,
                                 SharedMemory page) {
  Context& context = registry_.AddContext(container, id, runtime_.rails()[Raw(rail)]);
  context.page_memory = std::move(page);
  rings_.Detach(context);
  return context;
}

void Contexts::ReapContainer(Container& container) {
  if (!container.removed || container.migrating || container.usage.contexts != 0) return;
  for (const Rail& rail : runtime_.rails()) {
    if (rail.nic != nullptr) rail.nic->EndLoans(container.id);
  }
  runtime_.scheduler().RemoveContainer(container.id, runtime_.now());
  if (container.tenant->containers.size() == 1) rates_.Remove(*container.tenant);
  registry_.EraseContainer(container);
}

}  // namespace freeflow
