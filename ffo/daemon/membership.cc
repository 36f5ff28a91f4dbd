#include "ffo/daemon/membership.h"

#include <spdlog/spdlog.h>

#include "ffo/base/names/names.h"
#include "ffo/base/names/node_address.h"
#include "ffo/daemon/keys.h"

namespace freeflow::ffo {
namespace {

constexpr std::chrono::seconds kLeaseLife{5};
constexpr std::chrono::seconds kRenewInterval{1};

Result<> CheckRoomFor(const ClusterState& cluster, const records::Host& self) {
  size_t others = 0;
  for (const auto& [key, stored] : cluster.Under(keys::kHosts)) {
    const auto host = Decoded<records::Host>(stored.value);
    const std::string fix =
        "; if it has gone for good, run `freeflow forget " + host.name() + "` on another host";
    others += host.node() != self.node();
    if (NodeId{self.node()} == kLoneNode) continue;
    if (host.node() == self.node() && host.folder() != self.folder())
      return Failure{fmt::format("the host {}, in {}, has this --advertise{}", host.name(),
                                 Quoted(host.folder()), fix)};
    if (host.node() != self.node() && host.name() == self.name())
      return Failure{
          fmt::format("the host at {} has this --name{}", FormatNode(NodeId{host.node()}), fix)};
  }
  if (others < kMaxHosts) return {};
  return Failure{fmt::format(
      "the cluster has {} hosts, the limit; remove one with `freeflow forget`", kMaxHosts)};
}

}  // namespace

Result<> Membership::Join() {
  const std::scoped_lock lock(mutex_);
  RETURN_IF_ERROR(CheckRoomFor(View::Lock(view_).cluster, self_));
  RETURN_IF_ERROR(WriteRecords());
  return Report(std::nullopt);
}

// This also gives a store that has lost its data the last policy that was seen.
Result<> Membership::WriteRecords() {
  for (;;) {
    Transaction transaction;
    {
      const View::Lock lock(view_);
      const ClusterState& cluster = lock.cluster;
      const auto keep = [&](const std::string& key, const std::string& value) {
        if (cluster.At(key).revision != 0 && cluster.At(key).value == value) return;
        transaction.conditions.push_back(cluster.AsItIs(key));
        transaction.writes.push_back({key, value});
      };
      keep(keys::OfNode(keys::kHosts, view_.self()), self_.SerializeAsString());
      if (lock.router.has_policy)
        keep(keys::OfNode(keys::kUsage, view_.self()), lock.router.usage.SerializeAsString());
      if (cluster.At(keys::kFormat).revision == 0) keep(keys::kFormat, keys::kFormatVersion);
      if (cluster.At(keys::kPolicy).revision == 0 && cluster.applied_policy)
        keep(keys::kPolicy, cluster.applied_policy->SerializeAsString());
    }
    const Result<bool> committed = view_.Commit(transaction);
    if (!committed) return committed.error();
    if (*committed) return {};
  }
}

Result<> Membership::Report(std::optional<Revision> policy) {
  Store& store = view_.store();
  if (lease_ != LeaseId::kNone && View::Clock::now() >= renewed_at_ + kRenewInterval) {
    const Result<bool> alive = store.Renew(lease_);
    if (!alive) return alive.error();
    renewed_at_ = View::Clock::now();
    if (!*alive) {
      spdlog::warn("this host's lease ran out; taking another");
      lease_ = LeaseId::kNone;
    }
  }
  if (lease_ == LeaseId::kNone) {
    const Result<LeaseId> lease = store.Grant(kLeaseLife);
    if (!lease) return lease.error();
    lease_ = *lease;
    reported_.reset();
  }
  records::Report report;
  report.set_node(self_.node());
  if (policy) report.set_policy_revision(*policy);
  if (reported_ == report.SerializeAsString()) return {};
  reported_.reset();
  const auto written = store.Commit(
      {{}, {{keys::OfNode(keys::kReports, view_.self()), report.SerializeAsString(), lease_}}});
  if (!written) return written.error();
  reported_ = report.SerializeAsString();
  return {};
}

void Membership::Keep() {
  std::pair<std::optional<Revision>, std::string> seen;
  for (;;) {
    {
      View::Lock lock(view_);
      const auto now = [&] {
        return std::pair(lock.router.has_policy, lock.router.usage.SerializeAsString());
      };
      lock.Await(kRenewInterval, [&] { return now() != seen; });
      seen = now();
    }
    const std::scoped_lock lock(mutex_);
    // The watch reports a store that is out of reach.
    if (Report(seen.first)) std::ignore = WriteRecords();
  }
}

Result<> Membership::Leave(bool for_good) {
  if (std::string problem = View::Lock(view_).cluster.problem(); !problem.empty())
    return Failure{std::move(problem)};
  mutex_.lock();
  Transaction transaction;
  for (const char* prefix : {keys::kReports, keys::kUsage})
    transaction.writes.push_back({keys::OfNode(prefix, view_.self())});
  if (for_good) transaction.writes.push_back({keys::OfNode(keys::kHosts, view_.self())});
  const auto left = view_.store().Commit(transaction);
  return left ? Result<>() : left.error();
}

void Membership::DescribeHosts(api::Reply& reply) {
  const std::string problem = View::Lock(view_).cluster.problem();
  const Result<Entries> reports =
      problem.empty() ? view_.store().List(keys::kReports) : Failure{problem};
  reply.set_store_problem(reports ? "" : reports.error().message);
  reply.clear_hosts();
  const View::Lock lock(view_);
  for (const auto& [key, stored] : lock.cluster.Under(keys::kHosts)) {
    api::HostState& state = *reply.add_hosts();
    state.mutable_host()->ParseFromString(stored.value);
    if (!reports) continue;
    const auto found = std::ranges::find(
        reports->entries, keys::OfNode(keys::kReports, NodeId{state.host().node()}), &Entry::key);
    if (found == reports->entries.end()) continue;
    const auto report = Decoded<records::Report>(*found->value);
    state.set_in_touch(true);
    state.set_has_router(report.has_policy_revision());
    state.set_has_policy(state.has_router() &&
                         report.policy_revision() >= lock.cluster.At(keys::kPolicy).revision);
  }
}

Result<> Membership::Forget(const std::string& name) {
  RETURN_IF_ERROR(view_.CatchUp());
  api::Reply cluster;
  DescribeHosts(cluster);
  if (!cluster.store_problem().empty()) return Failure{cluster.store_problem()};
  const auto gone = std::ranges::find(
      cluster.hosts(), name, [](const api::HostState& state) { return state.host().name(); });
  if (gone == cluster.hosts().end())
    return Failure{"no host is named " + Quoted(name) + "; `freeflow status` lists them"};
  const NodeId node{gone->host().node()};
  for (bool last = false; !last;) {
    Transaction transaction{{{keys::OfNode(keys::kReports, node)}}};
    {
      const View::Lock lock(view_);
      for (const auto& [key, stored] : lock.cluster.entries) {
        if (transaction.writes.size() < Transaction::kMaxSteps && keys::BelongsToAContainer(key) &&
            Decoded<records::Owned>(stored.value).node() == Raw(node))
          transaction.writes.push_back({key});
      }
    }
    last = transaction.writes.empty();
    if (last)
      transaction.writes = {{keys::OfNode(keys::kHosts, node)},
                            {keys::OfNode(keys::kUsage, node)},
                            {keys::kBarrier, ""}};
    const Result<bool> committed = view_.Commit(transaction);
    if (!committed) return committed.error();
    if (!*committed) return Failure{"the host " + name + " is in touch; run `freeflow down` there"};
  }
  return {};
}

}  // namespace freeflow::ffo
