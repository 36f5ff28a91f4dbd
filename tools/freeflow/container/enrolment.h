// A container's standing on its host: its claim with the orchestrator, and its place in the router.
#pragma once

#include "ffo/client/records.h"
#include "ffr/protocol/client.h"
#include "tools/freeflow/container/tenant_network.h"
#include "tools/freeflow/host/address.h"

namespace freeflow::cli {

class Enrolment {
 public:
  // `requested` is as `claim` takes it (ffo/client/api.proto), without an id. It has no addresses
  // unless it has its own network.
  Enrolment(admin::HostFolder folder, records::Container requested);
  // For one that is coming from another host, where `record` is its own. `secret` names its folder.
  Enrolment(admin::HostFolder folder, records::Container record, std::string secret);
  // Frees the name and the addresses.
  ~Enrolment();
  Enrolment(const Enrolment&) = delete;
  Enrolment& operator=(const Enrolment&) = delete;

  // With its own network, this process moves there.
  Result<> Begin();
  // The same for a virtual machine. Returns its tap device.
  Result<os::UniqueFd> BeginMachine();
  // After Begin(), whether the caller has to confine the container's processes (confinement.h).
  bool is_confined() const { return is_confined_; }
  void InheritConfinement(const Enrolment& earlier) { is_confined_ = earlier.is_confined_; }

  // In place of that, for one that is coming: the router expects it, and then the store decides.
  // Arrive() asks until it has an answer, and passes that on to the router.
  Result<> Expect(uint64_t migration, bool travels);
  bool Arrive(uint64_t migration, NodeId here);
  // This process moves to a new network namespace, or the other enrolment's is joined to this host.
  Result<> EnterNetwork();
  Result<> TakeNetworkFrom(Enrolment& earlier);
  BridgePort& port() { return *port_; }

  // Call it when one of the descriptors is readable, or the interval has passed.
  // It joins the next router if this one has gone, and follows a change of address.
  // Returns the order to migrate the container, if one has come.
  std::optional<admin::Migrate> Tend();
  std::array<int, 2> descriptors() const {
    return {router_ ? router_->descriptor() : -1, address_watch_.get()};
  }
  // As poll() takes it.
  int RetryIntervalMs() const;

  std::filesystem::path folder() const { return host_.containers() / secret_; }
  const admin::HostFolder& host() const { return host_; }
  const records::Container& record() const { return record_; }
  std::vector<ffo::Prefix> prefixes() const;
  uint32_t mtu() const { return mtu_; }
  // Null while there is none.
  admin::Client* router() { return router_ ? &*router_ : nullptr; }
  // Does not wait. A router that has gone leaves a migration in doubt, which this says once.
  std::optional<admin::MigrationProgress> TakeProgress();
  // For a request that has no reply. If the router has gone, TakeProgress() says so.
  template <typename Request>
  void Tell(const Request& request) {
    if (router_) std::ignore = router_->Send(request);
  }

 private:
  Result<> Claim(const records::Container& requested);
  Result<> LockClaim();
  Result<> Join(const std::optional<admin::MigrationTerms>& migration = {});
  Result<> Repair();
  Result<> FollowAddresses();
  // A newcomer's filter covers all containers that are there before it, so theirs need no change.
  Result<> UpdateFilter();
  Result<> FilterNewPort();
  std::vector<std::string> AddressTexts() const;

  admin::HostFolder host_;
  std::string secret_;
  records::Container record_;
  std::string interface_ = kContainerLink;
  os::UniqueFd claim_file_;
  std::optional<admin::Client> router_;
  TenantNetwork network_;
  uint32_t mtu_ = 0;
  std::optional<BridgePort> port_;
  os::UniqueFd address_watch_;
  bool can_confine_ = false;
  bool is_confined_ = false;
  bool is_machine_ = false;
  bool address_news_ = false;
  bool filter_is_stale_ = false;
  std::optional<admin::Migrate> order_;
  std::string last_complaint_;
};

std::string RandomHex(size_t digits);

}  // namespace freeflow::cli
