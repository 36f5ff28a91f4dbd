#include "ffo/daemon/claims.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>

#include "ffo/base/host/host_folder.h"
#include "ffo/base/names/names.h"
#include "ffo/base/os/system_failure.h"
#include "ffo/base/os/unique_fd.h"
#include "ffo/daemon/arbiter.h"
#include "ffo/daemon/keys.h"
#include "ffo/daemon/placement.h"

namespace freeflow::ffo {
namespace {

constexpr std::chrono::seconds kTimeout{30};

// One write replaces all of it.
struct ClaimFile {
  uint16_t version = 1;
  uint16_t length = 0;
  std::array<char, 508> record{};
};

os::UniqueFd Open(const std::filesystem::path& path) {
  return os::UniqueFd(open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW));
}

Result<> CheckRequested(const records::Container& requested) {
  RETURN_IF_ERROR(CheckName("container", requested.name()));
  RETURN_IF_ERROR(CheckName("tenant", requested.tenant()));
  if (admin::IsContainerId(requested.id()) && !requested.addresses().empty() &&
      requested.addresses_size() <= 2 && requested.ByteSizeLong() < sizeof(ClaimFile) / 2)
    return {};
  return Failure{"a container needs an id, and one or two addresses"};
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

Result<records::Container> Claims::Claim(records::Container requested) {
  RETURN_IF_ERROR(CheckRequested(requested));
  requested.set_node(Raw(view_.self()));
  // GCC 12's ThreadSanitizer does not see a lock that is timed by the steady clock.
  const std::unique_lock lock(mutex_, std::chrono::system_clock::now() + kTimeout);
  if (!lock)
    return Failure{
        "the store is too slow for the containers that wait to start; see `freeflow status`"};
  // One that joins a new router needs no store.
  const auto held = held_.find(requested.id());
  if (held != held_.end() && AddressesOf(held->second) == AddressesOf(requested))
    return held->second;

  const os::UniqueFd file = Open(folder_ / requested.id());
  if (!file) return os::SystemFailure("cannot open the container's file in " + folder_.string());
  Result<records::Container> container = Place(requested);
  in_step_at_.reset();
  if (!container) return container;
  const bool is_new = !held_.contains(requested.id());
  RETURN_IF_ERROR(Keep(file, *container));
  if (!is_new) std::ignore = Reconcile();
  return container;
}

Result<bool> Claims::Arrive(const api::MigrationStep& step) {
  records::Container container = step.container();
  RETURN_IF_ERROR(CheckRequested(container));
  container.set_node(Raw(view_.self()));
  const std::scoped_lock lock(mutex_);
  const os::UniqueFd file = Open(folder_ / container.id());
  if (!file) return os::SystemFailure("cannot open the container's file in " + folder_.string());
  arriving_[container.id()] = container;
  Result<bool> migrated = CommitMigration(view_, step);
  in_step_at_.reset();
  if (!migrated) return migrated;
  if (*migrated) RETURN_IF_ERROR(Keep(file, container));
  arriving_.erase(container.id());
  return migrated;
}

Result<> Claims::Keep(const os::UniqueFd& file, const records::Container& container) {
  ClaimFile contents{.length = static_cast<uint16_t>(container.ByteSizeLong())};
  if (!container.SerializeToArray(contents.record.data(), contents.record.size()) ||
      pwrite(file.get(), &contents, sizeof contents, 0) != sizeof contents)
    return os::SystemFailure("cannot write to " + folder_.string());
  held_[container.id()] = container;
  return {};
}

Result<records::Container> Claims::Place(const records::Container& requested) {
  const auto deadline = View::Clock::now() + kTimeout;
  for (bool current = false; View::Clock::now() < deadline;) {
    records::Container container = requested;
    const Result<Transaction> plan = PlanClaim(View::Lock(view_).cluster, container);
    if (!plan && std::exchange(current, true)) return plan.error();
    if (!plan) {
      // What is in the way may have just gone, here or elsewhere.
      ReadFolder();
      RETURN_IF_ERROR(view_.CatchUp());
      RETURN_IF_ERROR(Reconcile());
      continue;
    }
    const Result<bool> committed = view_.Commit(*plan);
    if (!committed) return committed.error();
    if (*committed) return container;
  }
  return Failure{"other hosts keep taking the next address first; try again"};
}

Result<> Claims::Sweep() {
  const std::scoped_lock lock(mutex_);
  ReadFolder();
  return Reconcile();
}

std::vector<records::Container> Claims::Close() {
  std::ignore = Sweep();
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

Result<> Claims::Reconcile() {
  if (in_step_at_ == View::Lock(view_).cluster.revision) return {};
  std::set<std::string> spared;
  for (const auto& [id, container] : held_) spared.insert(keys::OfMigration(view_.self(), id));
  for (const auto& [id, container] : arriving_) {
    for (const auto& [key, value] : EntriesOf(container)) spared.insert(key);
  }
  for (const auto deadline = View::Clock::now() + kTimeout; View::Clock::now() < deadline;) {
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
    if (const Result<bool> committed = view_.Commit(repairs); !committed) return committed.error();
  }
  return {};
}

}  // namespace freeflow::ffo
