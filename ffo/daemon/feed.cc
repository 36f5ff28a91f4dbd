#include "ffo/daemon/feed.h"

#include <poll.h>

#include <charconv>

#include "ffo/base/names/names.h"
#include "ffo/base/names/node_address.h"
#include "ffo/client/policy_grants.h"
#include "ffo/daemon/keys.h"

namespace freeflow::ffo {
namespace {

// The router reads an update between two polls of its rings.
constexpr int kKeysPerUpdate = 256;
// How often a router is asked what its tenants hold, if there are quotas to share among hosts.
constexpr std::chrono::milliseconds kUsageInterval{100};
constexpr std::chrono::milliseconds kHangUpInterval{1000};

uint64_t Hex(std::string_view digits) {
  uint64_t number = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), number, 16);
  return number;
}

records::Usage UsageElsewhere(const ClusterState& cluster, NodeId self) {
  std::map<TenantId, Holdings> sums;
  for (const auto& [key, stored] : cluster.Under(keys::kUsage)) {
    const auto usage = Decoded<records::Usage>(stored.value);
    if (usage.node() == Raw(self)) continue;
    for (const records::Holdings& held : usage.tenants())
      sums[TenantId{held.tenant()}] += HoldingsOf(held);
  }
  records::Usage elsewhere;
  for (const auto& [tenant, sum] : sums) *elsewhere.add_tenants() = RecordOf(tenant, sum);
  return elsewhere;
}

void AddChange(const ClusterState& cluster, NodeId self, const std::string& key,
               api::Update& update) {
  constexpr size_t kGidDigits = 32;
  const std::string& value = cluster.At(key).value;
  const std::string_view last = std::string_view(key).substr(key.rfind('/') + 1);
  if (key.starts_with(keys::kUsage) && !update.has_elsewhere()) {
    *update.mutable_elsewhere() = UsageElsewhere(cluster, self);
  } else if (key.starts_with(keys::kHosts)) {
    api::Update::HostChange& change = *update.add_hosts();
    change.set_node(Hex(last));
    change.set_name(Decoded<records::Host>(value).name());
  } else if (key.starts_with(keys::kAddresses) && last.size() == kGidDigits) {
    const size_t start = std::strlen(keys::kAddresses);
    api::Update::AddressChange& change = *update.add_addresses();
    change.set_tenant(Raw(TenantIdOf(key.substr(start, key.rfind('/') - start))));
    change.set_address(BytesOf(
        Subnet::AddressAt(Subnet::Number{Hex(last.substr(0, 16))} << 64 | Hex(last.substr(16)))));
    const auto holder = Decoded<records::Holder>(value);
    change.set_node(holder.node());
    change.set_other_address(holder.other_address());
  }
}

bool SharesQuotas(const ClusterState& cluster, NodeId self) {
  return self != kLoneNode &&
         std::ranges::any_of(cluster.policy().tenants(), &records::TenantPolicy::has_quota);
}

bool HasHungUp(const Channel& channel) {
  pollfd socket{channel.descriptor(), POLLIN, 0};
  return poll(&socket, 1, 0) != 0;
}

class Feed {
 public:
  Feed(View& view, Channel& channel) : view_(view), channel_(channel) {
    View::Lock lock(view_);
    lock.router = {.turn = turn_ = lock.router.turn + 1, .following = true};
    for (const auto& [key, stored] : lock.cluster.entries)
      lock.router.unsent.insert(lock.router.unsent.end(), key);
    lock.router.unsent.insert({keys::kPolicy, keys::kUsage});
    lock.Announce();
  }

  ~Feed() {
    View::Lock lock(view_);
    if (lock.router.turn == turn_) lock.router = {.turn = turn_};
    lock.Announce();
  }

  // False once the router has gone.
  bool Step() {
    api::Reply reply;
    reply.set_version(kApiVersion);
    api::Request answer;
    if (!AwaitUpdate(*reply.mutable_update()) || !channel_.Send(reply) || !channel_.Receive(answer))
      return false;
    View::Lock lock(view_);
    if (lock.router.turn != turn_) return false;
    lock.router.update_away = false;
    lock.router.usage = answer.follow();
    lock.router.usage.set_node(Raw(view_.self()));
    if (reply.update().complete()) {
      lock.router.has_revision = revision_;
      lock.router.has_policy = policy_revision_;
    }
    lock.Announce();
    return true;
  }

 private:
  bool AwaitUpdate(api::Update& update) {
    View::Lock lock(view_);
    RouterState& router = lock.router;
    const auto has_news = [&] { return router.turn != turn_ || !router.unsent.empty(); };
    for (;;) {
      const bool polls = SharesQuotas(lock.cluster, view_.self());
      if (lock.Await(polls ? kUsageInterval : kHangUpInterval, has_news) || polls) break;
      if (HasHungUp(channel_)) return false;
    }
    if (router.turn != turn_) return false;
    // First, since it may revoke something.
    if (router.unsent.erase(keys::kPolicy) != 0) *update.mutable_policy() = lock.cluster.policy();
    for (int i = 0; i < kKeysPerUpdate && !router.unsent.empty(); ++i)
      AddChange(lock.cluster, view_.self(), router.unsent.extract(router.unsent.begin()).value(),
                update);
    update.set_starts_over(std::exchange(first_, false));
    update.set_complete(router.unsent.empty());
    router.update_away = true;
    revision_ = lock.cluster.revision;
    policy_revision_ = lock.cluster.At(keys::kPolicy).revision;
    return true;
  }

  View& view_;
  Channel& channel_;
  uint64_t turn_ = 0;
  bool first_ = true;
  Revision revision_ = 0;
  Revision policy_revision_ = 0;
};

}  // namespace

void FeedRouter(View& view, Channel& channel) {
  channel.SetTimeout({});
  for (Feed feed(view, channel); feed.Step();) {
  }
}

void AwaitRouter(View& view) {
  View::Lock lock(view);
  const RouterState& router = lock.router;
  const Revision revision = lock.cluster.revision;
  lock.Await(std::chrono::seconds(10), [&] {
    return router.has_revision >= revision || (router.unsent.empty() && !router.update_away);
  });
}

}  // namespace freeflow::ffo
