#include "ffo/daemon/view.h"

#include <spdlog/spdlog.h>

#include <thread>

#include "ffo/base/names/names.h"
#include "ffo/daemon/keys.h"

namespace freeflow::ffo {

const ClusterState::Stored& ClusterState::At(const std::string& key) const {
  static const Stored absent;
  const auto found = entries.find(key);
  return found == entries.end() ? absent : found->second;
}

const records::Policy& ClusterState::policy() const {
  static const records::Policy open = OpenPolicy();
  if (has_lost_policy()) return records::Policy::default_instance();
  return applied_policy ? *applied_policy : open;
}

void View::Apply(Entry entry) {
  const std::string& key = entry.key;
  if (router_.following) router_.unsent.insert(key);
  cluster_.own_keys.erase(key);
  if (!entry.value) {
    cluster_.entries.erase(key);
    return;
  }
  if (key == keys::kPolicy) {
    cluster_.applied_policy = Decoded<records::Policy>(*entry.value);
    on_policy_();
  }
  if (keys::BelongsToAContainer(key) && Decoded<records::Owned>(*entry.value).node() == Raw(self_))
    cluster_.own_keys.insert(key);
  cluster_.entries[key] = {std::move(*entry.value), entry.revision};
}

Result<> View::Load() {
  Result<Entries> listing = store_.List(keys::kState);
  if (!listing) return listing.error();
  std::vector<Entry>& entries = listing->entries;
  const auto format = std::ranges::find(entries, keys::kFormat, &Entry::key);
  if (format != entries.end() && format->value != keys::kFormatVersion)
    return Failure{"the store is in format " + Quoted(*format->value) +
                   "; install the FreeFlow that wrote it"};

  Lock lock(*this);
  std::vector<std::string> gone;
  for (const auto& [key, stored] : cluster_.entries) {
    if (!std::ranges::binary_search(entries, key, {}, &Entry::key)) gone.push_back(key);
  }
  for (std::string& key : gone) Apply({std::move(key)});
  for (Entry& entry : entries) {
    const ClusterState::Stored& known = cluster_.At(entry.key);
    if (known.revision != entry.revision || known.value != entry.value) Apply(std::move(entry));
  }
  cluster_.revision = listing->revision;
  router_.has_revision = 0;  // revisions may have started again
  lock.Announce();
  return {};
}

void View::Follow() {
  for (bool must_list = false;; std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
    const Result<> loaded = must_list ? Load() : Result<>();
    Failure failure = loaded ? Failure() : loaded.error();
    if (loaded) {
      const Revision known = Lock(*this).cluster.revision;
      failure = store_.Watch(keys::kState, known, [this](Entries changes) {
        Lock lock(*this);
        if (!std::exchange(cluster_.watch_problem, {}).empty())
          spdlog::info("in touch with the store again");
        for (Entry& entry : changes.entries) Apply(std::move(entry));
        cluster_.revision = changes.revision;
        lock.Announce();
      });
      must_list = failure.code == ESTALE;
    }
    const Lock lock(*this);
    if (std::exchange(cluster_.watch_problem, failure.message).empty() || failure.code == ESTALE)
      spdlog::warn("lost the watch: {}", failure.message);
  }
}

// A member that answers calls can still leave a watch without news.
Result<> View::AwaitRevision(Revision revision) {
  for (int tries = 0; tries < 3; ++tries) {
    if (Lock(*this).Await(std::chrono::seconds(3), [&] { return cluster_.revision >= revision; }))
      return {};
    store_.Interrupt();
  }
  return Failure{"the store takes changes but does not report them; see its log"};
}

void View::CheckWritable() {
  if (!Lock(*this).cluster.watch_problem.empty()) return;
  const Result<> writable = store_.CheckWritable();
  const Lock lock(*this);
  if (!writable && cluster_.write_problem.empty()) spdlog::error("{}", writable.error().message);
  cluster_.write_problem = writable ? "" : writable.error().message;
}

Result<> View::CatchUp() {
  const Result<std::optional<Revision>> revision = store_.Commit({{}, {{keys::kBarrier, ""}}});
  return revision ? AwaitRevision(revision->value_or(0)) : revision.error();
}

Result<bool> View::Commit(const Transaction& transaction) {
  if (transaction.writes.empty()) return true;
  const Result<std::optional<Revision>> revision = store_.Commit(transaction);
  if (!revision) return revision.error();
  RETURN_IF_ERROR(*revision ? AwaitRevision(**revision) : CatchUp());
  return revision->has_value();
}

}  // namespace freeflow::ffo
