// This host's place among the hosts: its record, its lease, and its word on what its router has.
#pragma once

#include "ffo/client/api.pb.h"
#include "ffo/daemon/view.h"

namespace freeflow::ffo {

// Any thread may call it.
class Membership {
 public:
  Membership(View& view, records::Host self) : view_(view), self_(std::move(self)) {}

  Result<> Join();
  // After Join(), on a thread of its own.
  [[noreturn]] void Keep();
  // The last call. A host whose containers still run stays in the cluster.
  Result<> Leave(bool for_good);

  // If the store cannot be reached, no host is in touch and the reply says why.
  void DescribeHosts(api::Reply& reply);
  // Frees all that a host which has gone for good still holds.
  Result<> Forget(const std::string& name);

 private:
  Result<> WriteRecords();
  Result<> Report(std::optional<Revision> policy);

  View& view_;
  const records::Host self_;
  std::mutex mutex_;
  LeaseId lease_ = LeaseId::kNone;
  View::Clock::time_point renewed_at_;
  std::optional<std::string> reported_;
};

}  // namespace freeflow::ffo
