#include "ffo/daemon/arbiter.h"

#include "ffo/daemon/keys.h"
#include "ffo/daemon/placement.h"
#include "ffo/records.h"

namespace freeflow::ffo {
namespace {

std::string MoveKeyOf(const records::Container& container) {
  return keys::OfMove(NodeId{container.node()}, container.id());
}

// Null unless the store has this very move.
std::optional<records::Move> FindMove(const ClusterState& cluster, const api::MoveStep& step) {
  auto move = Decoded<records::Move>(cluster.At(MoveKeyOf(step.container())).value);
  return move.id() == step.id() && move.to() == step.to() && move.to() != 0 ? std::optional(move)
                                                                            : std::nullopt;
}

// None if the move is not open.
std::optional<Transaction> PlanArrival(const ClusterState& cluster, const api::MoveStep& step) {
  std::optional<records::Move> move = FindMove(cluster, step);
  if (!move || move->moved()) return std::nullopt;
  move->set_moved(true);
  const std::string key = MoveKeyOf(step.container());
  records::Container arrived = step.container();
  arrived.set_node(step.to());
  // The second is from when it last left this host.
  Transaction transaction{{cluster.AsItIs(key)},
                          {{key, move->SerializeAsString()}, {MoveKeyOf(arrived)}}};
  for (const auto& [entry, value] : EntriesOf(arrived)) {
    if (cluster.At(entry).value != value) transaction.writes.push_back({entry, value});
  }
  return transaction;
}

}  // namespace

os::MaybeFailure OpenMove(View& view, const api::MoveStep& step) {
  const records::Container& container = step.container();
  records::Move move;
  move.set_node(Raw(view.self()));
  move.set_to(step.to());
  move.set_id(step.id());
  Transaction transaction{{}, {{MoveKeyOf(container), move.SerializeAsString()}}};
  {
    const View::Lock lock(view);
    const std::string key = keys::OfContainer(container.tenant(), container.name());
    if (container.node() != Raw(view.self()) || step.to() == container.node() ||
        lock.cluster.At(key).value != container.SerializeAsString())
      return os::Failure{"the store does not have the container on this host; try again"};
    transaction.conditions = {lock.cluster.AsItIs(key)};
  }
  const os::Result<bool> committed = view.Commit(transaction);
  if (!committed) return committed.failure();
  return *committed ? os::MaybeFailure() : os::Failure{"the container has just changed; try again"};
}

os::Result<bool> CommitMove(View& view, const api::MoveStep& step) {
  if (step.to() != Raw(view.self())) return os::Failure{"that move is to another host"};
  for (bool current = false;; current = true) {
    const std::optional<Transaction> plan = PlanArrival(View::Lock(view).cluster, step);
    if (plan) {
      os::Result<bool> committed = view.Commit(*plan);
      if (!committed || *committed) return committed;
    } else if (current) {
      // A try that seemed to fail may have done it, and the source may have cleared up since.
      const records::Container& container = step.container();
      const auto stored = Decoded<records::Container>(
          View::Lock(view)
              .cluster.At(keys::OfContainer(container.tenant(), container.name()))
              .value);
      return stored.id() == container.id() && stored.node() == step.to();
    } else if (os::MaybeFailure failure = view.CatchUp()) {
      return *failure;
    }
  }
}

os::Result<bool> CloseMove(View& view, const api::MoveStep& step) {
  if (os::MaybeFailure failure = view.CatchUp()) return *failure;
  for (const std::string key = MoveKeyOf(step.container());;) {
    Transaction closing{{}, {{key}}};
    {
      const View::Lock lock(view);
      const std::optional<records::Move> move = FindMove(lock.cluster, step);
      if (!move || move->moved()) return move.has_value();
      closing.conditions = {lock.cluster.AsItIs(key)};
    }
    if (const os::Result<bool> committed = view.Commit(closing); !committed)
      return committed.failure();
  }
}

bool HasMovedAway(const ClusterState& cluster, const records::Container& container) {
  return Decoded<records::Move>(cluster.At(MoveKeyOf(container)).value).moved();
}

}  // namespace freeflow::ffo
