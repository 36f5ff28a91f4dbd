#include "tools/freeflow/container/enrolment.h"

#include <fmt/format.h>
#include <poll.h>

#include <iostream>
#include <random>

#include "ffo/base/host/host_folder.h"
#include "ffo/base/names/names.h"
#include "tools/freeflow/container/verdict.h"
#include "tools/freeflow/host/claim.h"
#include "tools/freeflow/host/daemons.h"
#include "tools/freeflow/host/wait.h"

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

Enrolment::Enrolment(admin::HostFolder folder, records::Container requested)
    : host_(std::move(folder)),
      secret_(RandomHex(admin::kContainerIdLength)),
      record_(std::move(requested)) {
  record_.set_id(ffo::PublicIdOf(secret_));
}

Enrolment::Enrolment(admin::HostFolder folder, records::Container record, std::string secret)
    : host_(std::move(folder)), secret_(std::move(secret)), record_(std::move(record)) {}

Enrolment::~Enrolment() {
  router_.reset();
  if (claim_file_) EndClaim(host_, record_.id());
}

Result<> Enrolment::Begin() {
  if (!record_.own_network()) {
    address_watch_ = WatchAddresses();
    const NetworkIdentity identity = SurveyAddresses({{.ipv4 = AdvertisedHere(host_)}});
    record_ = WithAddresses(record_, identity.addresses);
    interface_ = identity.interface;
  }
  can_confine_ = record_.own_network() || geteuid() == 0;
  RETURN_IF_ERROR(Join());
  can_confine_ = false;
  if (!record_.own_network()) return {};
  RETURN_IF_ERROR(EnterNetwork());
  return port_->Open();
}

Result<os::UniqueFd> Enrolment::BeginMachine() {
  is_machine_ = true;
  interface_ = kMachineLink;
  RETURN_IF_ERROR(Join());
  os::UniqueFd tap;
  Result<BridgePort> port = BridgePort::AddTap(network_, prefixes(), mtu_, tap);
  if (!port) return port.error();
  port_ = std::move(*port);
  RETURN_IF_ERROR(FilterNewPort());
  RETURN_IF_ERROR(port_->Open());
  return tap;
}

Result<> Enrolment::Expect(uint64_t migration, bool travels) {
  return Join(admin::MigrationTerms{.id = migration, .from = record_.node(), .travels = travels});
}

bool Enrolment::Arrive(uint64_t migration, NodeId here) {
  api::Request request;
  *request.mutable_arrive() = MigrationStepOf(record_, here, migration);
  const bool migrated = AwaitVerdict(host_, request);
  Tell(admin::DecideMigration{migrated});
  if (migrated) record_.set_node(Raw(here));
  return migrated;
}

Result<> Enrolment::TakeNetworkFrom(Enrolment& earlier) {
  port_ = std::exchange(earlier.port_, std::nullopt);
  address_watch_ = std::move(earlier.address_watch_);
  RETURN_IF_ERROR(port_->HandOver(network_));
  RETURN_IF_ERROR(UpdateFilter());
  return port_->Open();
}

Result<> Enrolment::UpdateFilter() {
  filter_is_stale_ = true;
  if (!router_) return Failure{"there is no router", ENOENT};
  const Result<nlohmann::json> list = router_->List(admin::ListCutOff{});
  if (!list) return list.error();
  std::vector<Gid> peers;
  for (const nlohmann::json& text : list->at("addresses"))
    peers.push_back(ffo::ParseAddress(text.get<std::string>()).value_or(Gid{}));
  filter_is_stale_ = false;
  return port_->CutOff(network_, peers);
}

std::vector<ffo::Prefix> Enrolment::prefixes() const {
  std::vector<ffo::Prefix> addresses;
  std::ranges::transform(record_.addresses(), std::back_inserter(addresses), ffo::PrefixOf);
  return addresses;
}

Result<> Enrolment::EnterNetwork() {
  Result<BridgePort> port = BridgePort::Enter(network_, prefixes(), mtu_, record_.vni() != 0);
  if (!port) return port.error();
  port_ = std::move(*port);
  address_watch_ = WatchAddresses();
  return FilterNewPort();
}

Result<> Enrolment::FilterNewPort() {
  for (;;) {
    Result<> updated = UpdateFilter();
    if (updated || updated.error().code != ECONNRESET) return updated;
    RETURN_IF_ERROR(Join());  // `freeflow restart` has replaced the router
  }
}

Result<> Enrolment::LockClaim() {
  const std::filesystem::path path = host_.claims() / record_.id();
  if (claim_file_ && access(path.c_str(), F_OK) == 0) return {};
  Result<os::UniqueFd> file = CreateClaimFile(host_, record_.id());
  if (!file) return file.error();
  claim_file_ = std::move(*file);
  return {};
}

Result<> Enrolment::Claim(const records::Container& requested) {
  RETURN_IF_ERROR(LockClaim());
  Result<records::Container> claimed = MakeClaim(host_, requested);
  if (!claimed) return claimed.error();
  record_ = std::move(*claimed);
  return {};
}

std::vector<std::string> Enrolment::AddressTexts() const {
  std::vector<std::string> texts;
  for (const records::Subnet& address : record_.addresses())
    texts.push_back(ffo::FormatAddress(ffo::GidOf(address.address())));
  return texts;
}

Result<> Enrolment::Join(const std::optional<admin::MigrationTerms>& migration) {
  Result<admin::Client> router = ConnectToRouter(host_);
  if (!router) return router.error();
  RETURN_IF_ERROR(migration ? LockClaim() : Claim(record_));
  const admin::Join request{.id = secret_,
                            .claim = record_.id(),
                            .name = record_.name(),
                            .tenant = record_.tenant(),
                            .addresses = AddressTexts(),
                            .interface = interface_,
                            .own_network = record_.own_network(),
                            .vni = record_.vni(),
                            .confined = is_confined_,
                            .can_confine = can_confine_,
                            .virtual_machine = is_machine_,
                            .move = migration};
  for (;;) {
    std::vector<int> offered;
    std::ranges::transform(network_, std::back_inserter(offered), &os::UniqueFd::get);
    Result<admin::Client::Reply> reply = Failure{};
    const bool ready = WaitUntil(std::chrono::seconds(10), [&] {
      reply = router->Call(request, offered);
      if (reply) return !reply->fields.contains("not_yet");
      if (reply.error().code != ECONNRESET) return true;
      router = ConnectToRouter(host_);  // `freeflow restart` may have replaced it
      return !router;
    });
    if (!reply) return reply.error();
    if (!ready) return Failure{reply->fields["not_yet"]};
    if (!reply->fields.contains("needs_network")) {
      if (reply->fields.contains("warning"))
        std::cerr << "freeflow: warning: " << reply->fields.value("warning", "") << '\n';
      network_ = std::move(reply->descriptors);
      is_confined_ = is_confined_ || (can_confine_ && reply->fields.value("confined", false));
      mtu_ = reply->fields.value("mtu", 0);
      router_ = std::move(*router);
      return {};
    }
    Result<TenantNetwork> made = CreateTenantNetwork();
    if (!made) return made.error();
    network_ = std::move(*made);
  }
}

Result<> Enrolment::FollowAddresses() {
  const Addresses before = ffo::AddressesOf(record_);
  const NetworkIdentity now = SurveyAddresses({before, interface_});
  if (now.addresses == before) return {};
  RETURN_IF_ERROR(Claim(WithAddresses(record_, now.addresses)));
  interface_ = now.interface;
  Result<> followed = port_ ? port_->MoveTo(now.addresses.Primary()) : Result<>();
  if (!router_->Call(admin::Readdress{AddressTexts(), interface_})) router_.reset();
  if (followed && port_) followed = UpdateFilter();
  if (followed && port_) followed = port_->Open();
  // Each change is a write to the store that every host hears of.
  std::this_thread::sleep_for(kLeastTimeAtAnAddress);
  return followed;
}

// A try that the orchestrator refuses costs a write to the store.
int Enrolment::RetryIntervalMs() const {
  if (order_ || (router_ && router_->has_event())) return 0;
  if (!last_complaint_.empty()) return 1000;
  if (router_ && port_ && filter_is_stale_) return 1;
  return router_ ? -1 : 100;
}

std::optional<admin::MigrationProgress> Enrolment::TakeProgress() {
  while (router_) {
    Result<nlohmann::json> event = router_->TakeEvent();
    if (!event) {
      router_.reset();
      return admin::MigrationProgress{migration::Stage::kInDoubt,
                                      "a router has gone; see `freeflow status`"};
    }
    if (event->is_null()) break;
    if (event->at("event") == admin::kFilterEvent) {
      filter_is_stale_ = true;
    } else if (event->at("event") == admin::Migrate::kOp) {
      order_ = event->get<admin::Migrate>();
    } else {
      return event->get<admin::MigrationProgress>();
    }
  }
  return std::nullopt;
}

Result<> Enrolment::Repair() {
  filter_is_stale_ = filter_is_stale_ || !router_;
  // Unless the old router has handed over, devices that were open have failed. New ones will work.
  if (const Result<> joined = router_ ? Result<>() : Join(); !joined)
    return Failure{"cannot join the new router: " + joined.error().message, joined.error().code};
  if (port_ && filter_is_stale_) RETURN_IF_ERROR(UpdateFilter());
  if (const Result<> followed = address_news_ ? FollowAddresses() : Result<>(); !followed)
    return Failure{"the GID keeps the old address for now: " + followed.error().message};
  address_news_ = false;
  return {};
}

std::optional<admin::Migrate> Enrolment::Tend() {
  address_news_ |= TakeAddressNews(address_watch_.get());
  TakeProgress();  // no migration is under way
  std::optional<admin::Migrate> order = std::exchange(order_, std::nullopt);
  const Result<> repaired = Repair();
  if (!repaired && repaired.error().code != 0) return order;
  const std::string complaint = repaired ? "" : repaired.error().message;
  if (std::exchange(last_complaint_, complaint) != complaint && !repaired)
    std::cerr << "freeflow: " << complaint << '\n';
  return order;
}

}  // namespace freeflow::cli
