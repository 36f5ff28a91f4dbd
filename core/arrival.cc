// The target's end of a move.
#include <algorithm>
#include <utility>

#include "core/context_life.h"
#include "core/moves.h"
#include "core/rebind.h"
#include "core/restore.h"

namespace freeflow {
namespace {

using Letter = move::Message::Kind;

// Bounds how long preparing keeps a poll from its other work.
constexpr uint32_t kPreparationsAtOnce = 64;
constexpr Duration kClosingCheckInterval = std::chrono::milliseconds(1);

constexpr const char* kUnlikePlan = "the checkpoint does not fit its plan; try again";
constexpr Refusal kNotComing{EPROTO, "the context is not on its way here; open the device again"};

// A closed context replies no more, so this is never called after the move's end.
ReplyOnce OpenStep(ShardState& shard, Move& move) {
  ++move.open_steps;
  return [&shard, &move](const abi::Reply& reply) {
    if (reply.error != 0 && !move.trouble) move.trouble = reply.reason.data();
    if (--move.open_steps == 0) shard.ReviewMovesSoon();
  };
}

// False at the first for which `visit` is.
template <typename Visit>
bool VisitContexts(const Move& move, const checkpoint::Checkpoint& images, Visit visit) {
  auto next = move.contexts.begin();
  for (const checkpoint::Container& container : images.containers) {
    for (const checkpoint::Context& image : container.contexts) {
      if (next == move.contexts.end() || !visit(**next, image)) return false;
      ++next;
    }
  }
  return next == move.contexts.end() && images.containers.size() == move.order.containers.size();
}

void Read(ShardState& shard, Move& move, const move::Message& message) {
  const bool is_plan = message.kind == Letter::kPlan && move.stage == move::Stage::kNew;
  if (!is_plan && (message.kind != Letter::kState || move.state)) return;
  auto decoded = checkpoint::Decode(message.body);
  if (const auto* why = std::get_if<std::string>(&decoded)) {
    move.trouble = *why;
  } else if (is_plan) {
    move.plan = std::get<checkpoint::Checkpoint>(std::move(decoded));
    move.trouble = PlanArrival(shard, move, *move.plan);
    if (!move.trouble) Enter(move, move::Stage::kPreparing);
  } else {
    move.state = std::get<checkpoint::Checkpoint>(std::move(decoded));
    move.deadline = shard.now + move.order.time_to_hand_over;
  }
}

void Prepare(ShardState& shard, Move& move) {
  if (move.open_steps != 0) return;
  std::deque<Preparation>& list = move.preparations;
  if (list.empty()) {
    if (!VisitContexts(move, *move.plan, std::bind_front(FinishPreparing, std::cref(shard)))) {
      move.trouble = "a queue is larger than the NIC allows";
      return;
    }
    move.plan.reset();
    Enter(move, move::Stage::kPrepared);
    if (!move.order.programs_travel) move.escort->Send({Letter::kSummons});
    return;
  }
  const size_t kind = list.front().request.index();
  for (uint32_t i = 0;
       i < kPreparationsAtOnce && !list.empty() && list.front().request.index() == kind; ++i) {
    const Preparation& step = list.front();
    Execute({shard, *step.context, step.memory, step.inheritance, OpenStep(shard, move)},
            step.request);
    list.pop_front();
  }
}

void GetReady(ShardState& shard, Move& move) {
  const bool all_returned = std::ranges::all_of(
      move.contexts, [](const Context* context) { return context->on_resumed != nullptr; });
  if ((all_returned || move.order.programs_travel) && !std::exchange(move.told_prepared, true))
    move.escort->Send({Letter::kPrepared});
  if (!all_returned || !move.state) return;
  if (!std::exchange(move.windows_bound, true)) {
    if (!VisitContexts(move, *move.state, std::bind_front(TakeBindings, std::cref(shard)))) {
      move.trouble = kUnlikePlan;
      return;
    }
    for (Context* context : move.contexts) RebindWindows(shard, *context, OpenStep(shard, move));
  }
  if (move.open_steps != 0 || move.trouble) return;
  move.deadline = kNever;
  Enter(move, move::Stage::kReady);
}

// A container that has just left may be coming back, while its old QPs still have their numbers.
bool IsInItsOwnWay(const ShardState& shard, const Move& move) {
  return std::ranges::any_of(shard.contexts, [&](const auto& entry) {
    const Container& owner = *entry.second.container;
    return entry.second.closing && std::ranges::any_of(move.order.containers, [&](ContainerId id) {
             const Container& coming = shard.containers.at(id);
             return coming.tenant == owner.tenant && coming.addresses == owner.addresses;
           });
  });
}

void Refuse(ShardState& shard, Move& move, const std::string& why) {
  SetAbsent(shard, move, Time::min());
  move.escort->Send({Letter::kRefusal, why});
  Enter(move, move::Stage::kCalledOff, why);
}

}  // namespace

void AdvanceArrival(ShardState& shard, Move& move) {
  using enum move::Stage;
  if (move.stage == kReady) {
    if (move.decision == false) Refuse(shard, move, "it was cancelled");
    if (move.decision != true) return;
    SetAbsent(shard, move, Time::min());
    Resume(shard, move);
    return Enter(move, kMoved);
  }
  if (move.deadline == kNever) {
    move.deadline = shard.now + move.order.time_to_prepare + move.order.time_to_stop;
    SetAbsent(shard, move, kNever);
  }
  move.trouble = TroubleOf(shard, move);
  if (!move.trouble && move.stage == kNew && IsInItsOwnWay(shard, move)) {
    shard.next_move_review = std::min(shard.next_move_review, shard.now + kClosingCheckInterval);
    return;
  }
  for (const move::Message& message : std::exchange(move.inbox, {})) {
    if (!move.trouble) Read(shard, move, message);
  }
  if (!move.trouble && move.stage == kPreparing) Prepare(shard, move);
  if (!move.trouble && move.stage == kPrepared) GetReady(shard, move);
  if (!move.trouble && shard.now >= move.deadline)
    move.trouble = "the container did not arrive in time";
  if (move.trouble) Refuse(shard, move, *move.trouble);
}

Verdict Run(const Command& command, const abi::Return& /*request*/) {
  Context& context = command.context;
  if (context.presence != Presence::kComing || context.page_memory.data != nullptr)
    return kNotComing;
  if (Verdict refusal = FindRings(context, command.memory)) return refusal;
  command.reply({});
  return std::nullopt;
}

Verdict Run(const Command& command, const abi::Resume& /*request*/) {
  Context& context = command.context;
  if (context.presence != Presence::kComing) return kNotComing;
  if (context.page_memory.data == nullptr ||
      std::ranges::any_of(context.regions,
                          [](const auto& entry) { return entry.second.local_key == nic::kNoKey; }))
    return Refusal{EINVAL, "the context's rings or regions have not all been returned"};
  context.on_resumed = command.reply;
  command.shard.ReviewMovesSoon();
  return std::nullopt;
}

}  // namespace freeflow
