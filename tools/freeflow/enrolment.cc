#include "tools/freeflow/enrolment.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <iostream>
#include <random>

#include "ffo/names.h"
#include "ffr/admin/protocol.h"
#include "tools/freeflow/daemons.h"
#include "tools/freeflow/wait.h"

namespace freeflow::cli {
namespace {

constexpr std::chrono::milliseconds kLeastTimeAtAnAddress{100};

// An address that stays keeps its prefix length. A new one gets the tenant's.
records::Container WithAddresses(const records::Container& before, const Addresses& addresses) {
  records::Container after = before;
  after.clear_addresses();
  for (const std::optional<Gid>& address : {addresses.ipv4, addresses.ipv6}) {
    if (!address) continue;
    const auto kept =
        std::ranges::find(before.addresses(), ffo::BytesOf(*address), &records::Subnet::address);
    *after.add_addresses() = kept != before.addresses().end() ? *kept : ffo::RecordOf({*address});
  }
  return after;
}

// It is locked before it has its name, or the orchestrator could take it for one that has ended.
os::Result<os::UniqueFd> CreateLocked(const std::filesystem::path& path) {
  const std::string draft = path.string() + ".new";
  mkdir(path.parent_path().c_str(), 0700);
  os::UniqueFd file(open(draft.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (file.get() >= 0 && flock(file.get(), LOCK_EX) == 0 &&
      rename(draft.c_str(), path.c_str()) == 0)
    return file;
  return os::SystemFailure("cannot create a file in " + path.parent_path().string());
}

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

Enrolment::~Enrolment() {
  router_.reset();
  if (!claim_file_) return;
  unlink((host_.claims() / record_.id()).c_str());
  // If this fails, the orchestrator's next sweep does it.
  os::Result<ffo::Channel> orchestrator = ffo::Channel::Connect(host_.orchestrator().socket);
  if (!orchestrator) return;
  api::Request request;
  request.mutable_release();
  orchestrator->SetPatience(std::chrono::seconds(1));
  static_cast<void>(orchestrator->Call(request));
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
  std::vector<ffo::Prefix> addresses;
  std::ranges::transform(record_.addresses(), std::back_inserter(addresses), ffo::PrefixOf);
  os::Result<BridgePort> port = BridgePort::Enter(network_, addresses, mtu_, record_.vni() != 0);
  if (!port) return port.failure();
  port_ = std::move(*port);
  address_watch_ = WatchAddresses();
  return std::nullopt;
}

os::MaybeFailure Enrolment::Claim(const records::Container& wish) {
  const std::filesystem::path path = host_.claims() / record_.id();
  if (access(path.c_str(), F_OK) != 0) {
    os::Result<os::UniqueFd> file = CreateLocked(path);
    if (!file) return file.failure();
    claim_file_ = std::move(*file);
  }
  api::Request request;
  *request.mutable_claim() = wish;
  const os::Result<api::Reply> reply = AskOrchestrator(host_, request);
  if (!reply) return reply.failure();
  record_ = reply->container();
  return std::nullopt;
}

nlohmann::json Enrolment::Request(const char* op) const {
  nlohmann::json request = {{"op", op},
                            {"id", secret_},
                            {"name", record_.name()},
                            {"tenant", record_.tenant()},
                            {"interface", interface_},
                            {"own_network", record_.own_network()},
                            {"vni", record_.vni()}};
  for (const records::Subnet& address : record_.addresses())
    request["addresses"].push_back(ffo::FormatAddress(ffo::GidOf(address.address())));
  return request;
}

os::MaybeFailure Enrolment::Join() {
  os::Result<admin::Client> router = ConnectToRouter(host_);
  if (!router) return router.failure();
  if (os::MaybeFailure failure = Claim(record_)) return failure;
  for (;;) {
    std::vector<int> offered;
    std::ranges::transform(network_, std::back_inserter(offered), &os::UniqueFd::get);
    os::Result<admin::Client::Reply> reply = os::Failure{};
    const bool ready = WaitUntil(std::chrono::seconds(10), [&] {
      reply = router->Call(Request("join"), offered);
      return !reply || !reply->fields.contains("not_yet");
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
  // Each change is a write to the store that every host hears of.
  std::this_thread::sleep_for(kLeastTimeAtAnAddress);
  return failure;
}

// A try that the orchestrator refuses costs a write to the store.
int Enrolment::RetryIntervalMs() const {
  if (!last_complaint_.empty()) return 1000;
  return router_ ? -1 : 100;
}

void Enrolment::Tend() {
  address_news_ |= TakeAddressNews(address_watch_.get());
  pollfd gone{descriptors()[0], POLLIN, 0};
  if (poll(&gone, 1, 0) > 0) router_.reset();
  // Devices that were open have failed with the old router. New ones will work.
  os::MaybeFailure failure = router_ ? std::nullopt : Join();
  if (failure && failure->error != 0) return;
  if (failure) {
    failure->message = "cannot join the new router: " + failure->message;
  } else if (address_news_) {
    failure = FollowAddresses();
    address_news_ = failure.has_value();
    if (failure) failure->message = "the GID keeps the old address for now: " + failure->message;
  }
  const std::string complaint = failure ? failure->message : "";
  if (std::exchange(last_complaint_, complaint) != complaint && failure)
    std::cerr << "freeflow: " << complaint << '\n';
}

}  // namespace freeflow::cli
