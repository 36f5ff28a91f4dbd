#include "tools/freeflow/enrolment.h"

#include <fmt/format.h>
#include <poll.h>

#include <iostream>
#include <random>

#include "ffo/names.h"
#include "ffr/admin/protocol.h"
#include "tools/freeflow/claim.h"
#include "tools/freeflow/daemons.h"
#include "tools/freeflow/verdict.h"
#include "tools/freeflow/wait.h"

namespace freeflow::cli {
namespace {

constexpr std::chrono::milliseconds kLeastTimeAtAnAddress{100};

}  // namespace

std::string RandomHex(size_t digits) {
  std::random_device random;
  std::string text;
  while (text.size() < digits) text += fmt::format("{:08x}", random());
  return text.substr(0, digits);
}

Enrolment::Enrolment(admin::HostFolder folder, records::Container wish)
    : host_(std::move(folder)),
      secret_(RandomHex(admin::kContainerIdLength)),
      record_(std::move(wish)) {
  record_.set_id(ffo::PublicIdOf(secret_));
}

Enrolment::Enrolment(admin::HostFolder folder, records::Container record, std::string secret)
    : host_(std::move(folder)), secret_(std::move(secret)), record_(std::move(record)) {}

Enrolment::~Enrolment() {
  router_.reset();
  if (claim_file_) EndClaim(host_, record_.id());
}

os::MaybeFailure Enrolment::Begin() {
  if (!record_.own_network()) {
    address_watch_ = WatchAddresses();
    const NetworkIdentity identity = SurveyAddresses({{.ipv4 = AdvertisedHere(host_)}});
    record_ = WithAddresses(record_, identity.addresses);
    interface_ = identity.interface;
  }
  if (os::MaybeFailure failure = Join()) return failure;
  if (!record_.own_network()) return std::nullopt;
  const os::MaybeFailure failure = EnterNetwork();
  return failure ? failure : port_->Open();
}

os::MaybeFailure Enrolment::Expect(uint64_t move, bool travels) {
  return Join({{"id", move}, {"from", record_.node()}, {"travels", travels}});
}

bool Enrolment::Arrive(uint64_t move, NodeId here) {
  api::Request request;
  *request.mutable_arrive() = MoveStepOf(record_, here, move);
  const bool moved = AwaitVerdict(host_, request);
  Tell({{"op", "decide"}, {"moved", moved}});
  if (moved) record_.set_node(Raw(here));
  return moved;
}

os::MaybeFailure Enrolment::TakeNetworkFrom(Enrolment& earlier) {
  port_ = std::exchange(earlier.port_, std::nullopt);
  address_watch_ = std::move(earlier.address_watch_);
  os::MaybeFailure failure = port_->HandOver(network_);
  if (!failure) failure = UpdateFilter();
  return failure ? failure : port_->Open();
}

os::MaybeFailure Enrolment::UpdateFilter() {
  filter_is_stale_ = true;
  if (!router_) return os::Failure{"there is no router", ENOENT};
  const os::Result<nlohmann::json> list = router_->List({{"op", "cut_off"}}, "addresses");
  if (!list) return list.failure();
  std::vector<Gid> peers;
  for (const nlohmann::json& text : list->at("addresses"))
    peers.push_back(ffo::ParseAddress(text.get<std::string>()).value_or(Gid{}));
  filter_is_stale_ = false;
  return port_->CutOff(network_, peers);
}

os::MaybeFailure Enrolment::EnterNetwork() {
  std::vector<ffo::Prefix> addresses;
  std::ranges::transform(record_.addresses(), std::back_inserter(addresses), ffo::PrefixOf);
  os::Result<BridgePort> port = BridgePort::Enter(network_, addresses, mtu_, record_.vni() != 0);
  if (!port) return port.failure();
  port_ = std::move(*port);
  address_watch_ = WatchAddresses();
  os::MaybeFailure failure = UpdateFilter();
  // `freeflow restart` may have replaced the router.
  while (failure && failure->error == ECONNRESET && !(failure = Join())) failure = UpdateFilter();
  return failure;
}

os::MaybeFailure Enrolment::LockClaim() {
  const std::filesystem::path path = host_.claims() / record_.id();
  if (claim_file_ && access(path.c_str(), F_OK) == 0) return std::nullopt;
  os::Result<os::UniqueFd> file = CreateClaimFile(host_, record_.id());
  if (!file) return file.failure();
  claim_file_ = std::move(*file);
  return std::nullopt;
}

os::MaybeFailure Enrolment::Claim(const records::Container& wish) {
  if (os::MaybeFailure failure = LockClaim()) return failure;
  os::Result<records::Container> claimed = MakeClaim(host_, wish);
  if (!claimed) return claimed.failure();
  record_ = std::move(*claimed);
  return std::nullopt;
}

nlohmann::json Enrolment::Request(const char* op) const {
  nlohmann::json request = {{"op", op},
                            {"id", secret_},
                            {"claim", record_.id()},
                            {"name", record_.name()},
                            {"tenant", record_.tenant()},
                            {"interface", interface_},
                            {"own_network", record_.own_network()},
                            {"vni", record_.vni()}};
  for (const records::Subnet& address : record_.addresses())
    request["addresses"].push_back(ffo::FormatAddress(ffo::GidOf(address.address())));
  return request;
}

os::MaybeFailure Enrolment::Join(const nlohmann::json& move) {
  os::Result<admin::Client> router = ConnectToRouter(host_);
  if (!router) return router.failure();
  if (os::MaybeFailure failure = move.is_null() ? Claim(record_) : LockClaim()) return failure;
  nlohmann::json request = Request("join");
  if (!move.is_null()) request["move"] = move;
  for (;;) {
    std::vector<int> offered;
    std::ranges::transform(network_, std::back_inserter(offered), &os::UniqueFd::get);
    os::Result<admin::Client::Reply> reply = os::Failure{};
    const bool ready = WaitUntil(std::chrono::seconds(10), [&] {
      reply = router->Call(request, offered);
      if (reply) return !reply->fields.contains("not_yet");
      if (reply.failure().error != ECONNRESET) return true;
      router = ConnectToRouter(host_);  // `freeflow restart` may have replaced it
      return !router;
    });
    if (!reply) return reply.failure();
    if (!ready) return os::Failure{reply->fields["not_yet"]};
    if (!reply->fields.contains("needs_network")) {
      if (reply->fields.contains("warning"))
        std::cerr << "freeflow: warning: " << reply->fields.value("warning", "") << '\n';
      network_ = std::move(reply->descriptors);
      mtu_ = reply->fields.value("mtu", 0);
      router_ = std::move(*router);
      return std::nullopt;
    }
    os::Result<TenantNetwork> made = CreateTenantNetwork();
    if (!made) return made.failure();
    network_ = std::move(*made);
  }
}

os::MaybeFailure Enrolment::FollowAddresses() {
  const Addresses before = ffo::AddressesOf(record_);
  const NetworkIdentity now = SurveyAddresses({before, interface_});
  if (now.addresses == before) return std::nullopt;
  if (os::MaybeFailure failure = Claim(WithAddresses(record_, now.addresses))) return failure;
  interface_ = now.interface;
  os::MaybeFailure failure = port_ ? port_->MoveTo(now.addresses.Primary()) : std::nullopt;
  if (!router_->Call(Request("readdress"))) router_.reset();
  if (!failure && port_) failure = UpdateFilter();
  if (!failure && port_) failure = port_->Open();
  // Each change is a write to the store that every host hears of.
  std::this_thread::sleep_for(kLeastTimeAtAnAddress);
  return failure;
}

// A try that the orchestrator refuses costs a write to the store.
int Enrolment::RetryIntervalMs() const {
  if (router_ && router_->has_event()) return 0;
  if (!last_complaint_.empty()) return 1000;
  if (router_ && port_ && filter_is_stale_) return 1;
  return router_ ? -1 : 100;
}

nlohmann::json Enrolment::TakeEvent() {
  os::Result<nlohmann::json> event = router_ ? router_->TakeEvent() : nlohmann::json();
  if (event && event->is_object() && event->value("event", "") == "filter") {
    filter_is_stale_ = true;
    return TakeEvent();
  }
  if (event) return std::move(*event);
  router_.reset();
  return {{"event", "gone"}, {"why", "a router has gone; see `freeflow status`"}};
}

void Enrolment::Tell(nlohmann::json request) {
  if (router_) router_->Send(std::move(request));
}

os::MaybeFailure Enrolment::Repair() {
  filter_is_stale_ = filter_is_stale_ || !router_;
  // Unless the old router has handed over, devices that were open have failed. New ones will work.
  if (os::MaybeFailure failure = router_ ? std::nullopt : Join())
    return os::Failure{"cannot join the new router: " + failure->message, failure->error};
  if (os::MaybeFailure failure = port_ && filter_is_stale_ ? UpdateFilter() : std::nullopt)
    return failure;
  const os::MaybeFailure failure = address_news_ ? FollowAddresses() : std::nullopt;
  address_news_ = failure.has_value();
  if (!failure) return std::nullopt;
  return os::Failure{"the GID keeps the old address for now: " + failure->message};
}

nlohmann::json Enrolment::Tend() {
  address_news_ |= TakeAddressNews(address_watch_.get());
  nlohmann::json event = TakeEvent();
  const os::MaybeFailure failure = Repair();
  if (failure && failure->error != 0) return event;
  const std::string complaint = failure ? failure->message : "";
  if (std::exchange(last_complaint_, complaint) != complaint && failure)
    std::cerr << "freeflow: " << complaint << '\n';
  return event;
}

}  // namespace freeflow::cli
