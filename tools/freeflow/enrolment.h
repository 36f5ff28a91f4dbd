// A container's standing on its host: its claim with the orchestrator, and its place in the router.
#pragma once

#include "ffo/records.h"
#include "ffr/admin/client.h"
#include "tools/freeflow/address.h"
#include "tools/freeflow/tenant_network.h"

namespace freeflow::cli {

class Enrolment {
 public:
  // `wish` is as `claim` takes it (ffo/api.proto), without an id. It has no addresses unless it
  // has its own network.
  Enrolment(admin::HostFolder folder, records::Container wish);
  // For one that is coming from another host, where `record` is its own. `secret` names its folder.
  Enrolment(admin::HostFolder folder, records::Container record, std::string secret);
  // Frees the name and the addresses.
  ~Enrolment();
  Enrolment(const Enrolment&) = delete;
  Enrolment& operator=(const Enrolment&) = delete;

  // With its own network, this process moves there.
  os::MaybeFailure Begin();

  // In place of that, for one that is coming: the router expects it, and then the store decides.
  // Arrive() asks until it has an answer, and passes that on to the router.
  os::MaybeFailure Expect(uint64_t move, bool travels);
  bool Arrive(uint64_t move, NodeId here);
  // This process moves to a new network namespace, or the other enrolment's is joined to this host.
  os::MaybeFailure EnterNetwork();
  os::MaybeFailure TakeNetworkFrom(Enrolment& earlier);
  BridgePort& port() { return *port_; }

  // Call it when one of the descriptors is readable, or the interval has passed.
  // It joins the next router if this one has gone, and follows a change of address.
  // Returns the router's next event, or null.
  nlohmann::json Tend();
  std::array<int, 2> descriptors() const {
    return {router_ ? router_->descriptor() : -1, address_watch_.get()};
  }
  // As poll() takes it.
  int RetryIntervalMs() const;

  std::filesystem::path folder() const { return host_.containers() / secret_; }
  const admin::HostFolder& host() const { return host_; }
  const records::Container& record() const { return record_; }
  // Null while there is none.
  admin::Client* router() { return router_ ? &*router_ : nullptr; }
  // Does not wait. A router that has gone gives the event `gone`, once.
  nlohmann::json TakeEvent();
  // Does nothing if there is no router.
  void Tell(nlohmann::json request);

 private:
  os::MaybeFailure Claim(const records::Container& wish);
  os::MaybeFailure LockClaim();
  os::MaybeFailure Join(const nlohmann::json& move = {});
  os::MaybeFailure Repair();
  os::MaybeFailure FollowAddresses();
  // A newcomer's filter covers all containers that are there before it, so theirs need no change.
  os::MaybeFailure UpdateFilter();
  nlohmann::json Request(const char* op) const;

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
  bool address_news_ = false;
  bool filter_is_stale_ = false;
  std::string last_complaint_;
};

std::string RandomHex(size_t digits);

}  // namespace freeflow::cli
