#include "ffo/daemon/claims.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>

#include "ffo/daemon/arbiter.h"
#include "ffo/daemon/keys.h"
#include "ffo/daemon/placement.h"
#include "ffo/names.h"
#include "ffr/admin/protocol.h"
#include "ffr/os/unique_fd.h"

namespace freeflow::ffo {
namespace {

constexpr std::chrono::seconds kPatience{30};

// One write replaces all of it.
struct ClaimFile {
  uint16_t version = 1;
  uint16_t length = 0;
  std::array<char, 508> record{};
};

os::UniqueFd Open(const std::filesystem::path& path) {
  return os::UniqueFd(open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW));
}

os::MaybeFailure CheckWish(const records::Container& wish) {
  if (auto failure = CheckName("container", wish.name())) return failure;
  if (auto failure = CheckName("tenant", wish.tenant())) return failure;
  if (admin::IsContainerId(wish.id()) && !wish.addresses().empty() && wish.addresses_size() <= 2 &&
      wish.ByteSizeLong() < sizeof(ClaimFile) / 2)
    return std::nullopt;
  return os::Failure{"a container needs an id, and one or two addresses"};
}

// At most one transaction's worth of what is amiss. Each step has its key's revision as a
// condition, so one that arrives late harms nothing.
Transaction Repairs(const ClusterState& cluster, const std::map<std::string, std::string>& wanted,
                    const std::set<std::string>& spared) {
  Transaction repairs;
  const auto has_room = [&] { return repairs.conditions.size() + 3 <= Transaction::kMaxSteps; };
  const auto write = [&](const std::string& key, std::optional<std::string> value) {
    repairs.conditions.push_back(cluster.AsItIs(key));
    repairs.writes.push_back({key, std::move(value)});
  };
  for (const std::string& key : cluster.own_keys) {
    if (has_room() && !wanted.contains(key) && !spared.contains(key)) write(key, std::nullopt);
  }
  for (const auto& [key, value] : wanted) {
    const ClusterState::Stored& stored = cluster.At(key);
    if (stored.value == value || !has_room()) continue;
    if (stored.revision == 0 || cluster.own_keys.contains(key)) {
      write(key, value);
    } else {
      spdlog::warn("another host has taken {}; stop the container here that had it", key);
    }
  }
  for (const auto& [key, network] : cluster.Under(keys::kTenants)) {
    const std::string containers = keys::OfContainer(key.substr(std::strlen(keys::kTenants)), "");
    if (!has_room() || wanted.contains(key) || !cluster.Under(containers).empty()) continue;
    repairs.conditions.push_back({containers, 0, /*is_prefix=*/true});
    write(key, std::nullopt);
    const std::string number = keys::OfNetwork(Decoded<records::Network>(network.value).vni());
    if (!wanted.contains(number)) write(number, std::nullopt);
  }
  return repairs;
}

}  // namespace

os::Result<records::Container> Claims::Claim(records::Container wish) {
  if (os::MaybeFailure failure = CheckWish(wish)) return *failure;
  wish.set_node(Raw(view_.self()));
  // GCC 12's ThreadSanitizer does not see a lock that is timed by the steady clock.
  const std::unique_lock lock(mutex_, std::chrono::system_clock::now() + kPatience);
  if (!lock)
    return os::Failure{
        "the store is too slow for the containers that wait to start; see `freeflow status`"};
  // One that joins a new router needs no store.
  const auto held = held_.find(wish.id());
  if (held != held_.end() && AddressesOf(held->second) == AddressesOf(wish)) return held->second;

  const os::UniqueFd file = Open(folder_ / wish.id());
  if (!file) return os::SystemFailure("cannot open the container's file in " + folder_.string());
  os::Result<records::Container> container = Place(wish);
  in_step_at_.reset();
  if (!container) return container;
  const bool is_new = !held_.contains(wish.id());
  if (os::MaybeFailure failure = Keep(file, *container)) return *failure;
  if (!is_new) Reconcile();
  return container;
}

os::Result<bool> Claims::Arrive(const api::MoveStep& step) {
  records::Container container = step.container();
  if (os::MaybeFailure failure = CheckWish(container)) return *failure;
  container.set_node(Raw(view_.self()));
  const std::scoped_lock lock(mutex_);
  const os::UniqueFd file = Open(folder_ / container.id());
  if (!file) return os::SystemFailure("cannot open the container's file in " + folder_.string());
  arriving_[container.id()] = container;
  os::Result<bool> moved = CommitMove(view_, step);
  in_step_at_.reset();
  if (!moved) return moved;
  if (os::MaybeFailure failure = *moved ? Keep(file, container) : std::nullopt) return *failure;
  arriving_.erase(container.id());
  return moved;
}

os::MaybeFailure Claims::Keep(const os::UniqueFd& file, const records::Container& container) {
  ClaimFile contents{.length = static_cast<uint16_t>(container.ByteSizeLong())};
  if (!container.SerializeToArray(contents.record.data(), contents.record.size()) ||
      pwrite(file.get(), &contents, sizeof contents, 0) != sizeof contents)
    return os::SystemFailure("cannot write to " + folder_.string());
  held_[container.id()] = container;
  return std::nullopt;
}

os::Result<records::Container> Claims::Place(const records::Container& wish) {
  const auto deadline = View::Clock::now() + kPatience;
  for (bool current = false; View::Clock::now() < deadline;) {
    records::Container container = wish;
    const os::Result<Transaction> plan = PlanClaim(View::Lock(view_).cluster, container);
    if (!plan && std::exchange(current, true)) return plan.failure();
    if (!plan) {
      // What is in the way may have just gone, here or elsewhere.
      ReadFolder();
      if (os::MaybeFailure failure = view_.CatchUp()) return *failure;
      if (os::MaybeFailure failure = Reconcile()) return *failure;
      continue;
    }
    const os::Result<bool> committed = view_.Commit(*plan);
    if (!committed) return committed.failure();
    if (*committed) return container;
  }
  return os::Failure{"other hosts keep taking the next address first; try again"};
}

os::MaybeFailure Claims::Sweep() {
  const std::scoped_lock lock(mutex_);
  ReadFolder();
  return Reconcile();
}

std::vector<records::Container> Claims::Close() {
  Sweep();
  mutex_.lock();
  std::vector<records::Container> running;
  std::ranges::copy(held_ | std::views::values, std::back_inserter(running));
  return running;
}

// A claim ends only on proof: a file that is gone, or a lock that can be had and no record.
void Claims::ReadFolder() {
  std::set<std::string> ids;
  std::ranges::copy(held_ | std::views::keys, std::inserter(ids, ids.end()));
  std::ranges::copy(arriving_ | std::views::keys, std::inserter(ids, ids.end()));
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder_, ignored)) {
    if (admin::IsContainerId(entry.path().filename().native())) ids.insert(entry.path().filename());
  }
  for (const std::string& id : ids) {
    const os::UniqueFd file = Open(folder_ / id);
    ClaimFile contents;
    // In this order, since the record is written while the lock is held.
    if (file ? flock(file.get(), LOCK_SH | LOCK_NB) == 0 && !host_.IsAttached(id)
             : errno == ENOENT) {
      unlink((folder_ / id).c_str());
      if (held_.erase(id) + arriving_.erase(id) != 0) in_step_at_.reset();
    } else if (!held_.contains(id) &&
               pread(file.get(), &contents, sizeof contents, 0) == sizeof contents &&
               contents.length <= contents.record.size()) {
      auto container = Decoded<records::Container>({contents.record.data(), contents.length});
      if (host_.IsAttached(id)) container.set_node(Raw(view_.self()));
      // A supervisor claims again when it joins the router of a host that has another store now.
      if (container.node() != Raw(view_.self())) continue;
      held_[id] = std::move(container);
      in_step_at_.reset();
    }
  }
}

os::MaybeFailure Claims::Reconcile() {
  if (in_step_at_ == View::Lock(view_).cluster.revision) return std::nullopt;
  std::set<std::string> spared;
  for (const auto& [id, container] : held_) spared.insert(keys::OfMove(view_.self(), id));
  for (const auto& [id, container] : arriving_) {
    for (const auto& [key, value] : EntriesOf(container)) spared.insert(key);
  }
  for (const auto deadline = View::Clock::now() + kPatience; View::Clock::now() < deadline;) {
    Transaction repairs;
    {
      const View::Lock lock(view_);
      std::map<std::string, std::string> wanted;
      for (const auto& [id, container] : held_) {
        if (!HasMovedAway(lock.cluster, container)) wanted.merge(EntriesOf(container));
      }
      repairs = Repairs(lock.cluster, wanted, spared);
      if (repairs.writes.empty()) in_step_at_ = lock.cluster.revision;
    }
    if (repairs.writes.empty()) break;
    if (const os::Result<bool> committed = view_.Commit(repairs); !committed)
      return committed.failure();
  }
  return std::nullopt;
}

}  // namespace freeflow::ffo
