#include "ffo/daemon/server.h"

#include <fcntl.h>
#include <poll.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include <thread>

#include "ffo/base/os/packet_socket.h"
#include "ffo/daemon/arbiter.h"
#include "ffo/daemon/feed.h"
#include "ffo/daemon/keys.h"

namespace freeflow::ffo {
namespace {

// How long `apply` waits for the other hosts to say that they enforce the policy.
constexpr std::chrono::seconds kSpreadTimeout{3};

}  // namespace

void Server::Run(int listener) {
  api::Reply refusal;
  refusal.set_error("the orchestrator has no free descriptors; raise its `ulimit -Hn`");
  // Giving this up makes room to say so.
  os::UniqueFd spare;
  for (;;) {
    if (!spare) spare = os::UniqueFd(fcntl(listener, F_DUPFD_CLOEXEC, 0));
    pollfd waiting{listener, POLLIN, 0};
    poll(&waiting, 1, -1);
    os::UniqueFd socket(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));
    if (!socket && (errno == EMFILE || errno == ENFILE)) {
      spare.Close();
      const std::string bytes = Channel::Framed(refusal);
      os::TurnAway(listener, std::as_bytes(std::span(bytes)));
    }
    if (!socket) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      continue;
    }
    room_.acquire();
    std::thread([this, socket = std::move(socket)]() mutable {
      Converse(Channel(std::move(socket)));
      room_.release();
    }).detach();
  }
}

void Server::Converse(Channel channel) {
  channel.SetTimeout(std::chrono::minutes(1));
  for (api::Request request; channel.Receive(request);) {
    if (request.has_follow() && request.version() == kApiVersion) {
      FeedRouter(view_, channel);
      return;
    }
    api::Reply reply;
    reply.set_version(kApiVersion);
    if (const Result<> served = Serve(request, reply); !served)
      reply.set_error(served.error().message);
    // An empty request only asks whether the orchestrator is there.
    if (request.body_case() != api::Request::BODY_NOT_SET)
      ++(reply.error().empty() ? served_ : refused_);
    const Result<> sent = channel.Send(reply);
    if (request.has_stop()) std::_Exit(0);
    if (!sent) return;
  }
}

Result<> Server::Serve(const api::Request& request, api::Reply& reply) {
  if (request.version() != kApiVersion && !request.has_stop())
    return Failure{"the orchestrator is of another version; run `freeflow down`, then try again"};
  switch (request.body_case()) {
    case api::Request::kStop:
      reply.MergeFrom(stop_());
      return {};
    case api::Request::kClaim: {
      const Result<records::Container> container = claims_.Claim(request.claim());
      if (!container) return container.error();
      *reply.mutable_container() = *container;
      names_.Refresh();
      AwaitRouter(view_);
      return {};
    }
    case api::Request::kRelease:
      return claims_.Sweep();
    case api::Request::kApply:
      return Apply(request.apply(), reply);
    case api::Request::kGetPolicy:
      GetPolicy(reply);
      return {};
    case api::Request::kDescribe:
      Describe(reply);
      return {};
    case api::Request::kForget:
      return membership_.Forget(request.forget());
    case api::Request::kOpenMigration:
      return OpenMigration(view_, request.open_migration());
    case api::Request::kArrive:
    case api::Request::kCloseMigration: {
      const Result<bool> migrated = request.has_arrive()
                                        ? claims_.Arrive(request.arrive())
                                        : CloseMigration(view_, request.close_migration());
      if (!migrated) return migrated.error();
      names_.Refresh();
      reply.set_migrated(*migrated);
      return {};
    }
    default:
      return Failure{"the orchestrator does not know that request"};
  }
}

// The condition keeps a try that was given up from undoing a later policy.
Result<> Server::Apply(const records::Policy& policy, api::Reply& reply) {
  RETURN_IF_ERROR(CheckSize(policy));
  if (const Result<> current = view_.CatchUp(); !current)
    return Failure{"nothing was changed: " + current.error().message};
  const std::string value = policy.SerializeAsString();
  for (;;) {
    const ClusterState::Stored stored = View::Lock(view_).cluster.At(keys::kPolicy);
    if (stored.revision != 0 && stored.value == value) break;
    const Result<bool> committed = view_.Commit(
        {{{keys::kPolicy, stored.revision}}, {{keys::kPolicy, value}}, /*is_irreplaceable=*/true});
    if (!committed)
      return Failure{"the policy may or may not have been stored, so apply it again: " +
                     committed.error().message};
    if (*committed) break;
  }
  spdlog::info("applied a policy of {} tenants", policy.tenants_size());
  AwaitRouter(view_);
  const auto deadline = View::Clock::now() + kSpreadTimeout;
  const auto lags = [](const api::HostState& host) {
    return host.has_router() && !host.has_policy();
  };
  for (std::chrono::milliseconds pause{1};; pause *= 2) {
    membership_.DescribeHosts(reply);
    if (std::ranges::none_of(reply.hosts(), lags) || View::Clock::now() + pause > deadline)
      return {};
    std::this_thread::sleep_for(pause);
  }
}

void Server::GetPolicy(api::Reply& reply) {
  if (const Result<> current = view_.CatchUp(); !current)
    reply.set_store_problem(current.error().message);
  const View::Lock lock(view_);
  *reply.mutable_policy() = lock.cluster.policy();
  reply.set_policy_is_lost(lock.cluster.has_lost_policy());
}

void Server::Describe(api::Reply& reply) {
  membership_.DescribeHosts(reply);
  reply.set_pid(getpid());
  const View::Lock lock(view_);
  for (const auto& [key, stored] : lock.cluster.Under(keys::kContainers))
    reply.add_containers()->ParseFromString(stored.value);
}

}  // namespace freeflow::ffo
