// Serves the API (ffo/client/api.proto), with a thread for each connection.
#pragma once

#include <atomic>
#include <semaphore>

#include "ffo/client/channel.h"
#include "ffo/daemon/claims.h"
#include "ffo/daemon/host_names.h"
#include "ffo/daemon/membership.h"

namespace freeflow::ffo {

class Server {
 public:
  // `stop` leaves the cluster. The process then exits.
  Server(View& view, Claims& claims, Membership& membership, HostNames& names,
         std::function<api::Reply()> stop)
      : view_(view),
        claims_(claims),
        membership_(membership),
        names_(names),
        stop_(std::move(stop)) {}

  [[noreturn]] void Run(int listener);

  // Counts of requests.
  uint64_t served() const { return served_; }
  uint64_t refused() const { return refused_; }

 private:
  // Later ones wait to be accepted.
  static constexpr int kMaxConnections = 128;

  void Converse(Channel channel);
  Result<> Serve(const api::Request& request, api::Reply& reply);
  Result<> Apply(const records::Policy& policy, api::Reply& reply);
  void GetPolicy(api::Reply& reply);
  void Describe(api::Reply& reply);

  View& view_;
  Claims& claims_;
  Membership& membership_;
  HostNames& names_;
  std::function<api::Reply()> stop_;
  std::counting_semaphore<kMaxConnections> room_{kMaxConnections};
  std::atomic<uint64_t> served_ = 0;
  std::atomic<uint64_t> refused_ = 0;
};

}  // namespace freeflow::ffo
