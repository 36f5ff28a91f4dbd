// Speaks the host's real RDMA-CM to hosts that run no FreeFlow, as "Outside" in core/nic/nic.h has
// it. It owns no QP: the core brings its own to the states that the calls settle.
#pragma once

#include <rdma/rdma_cma.h>

#include <map>
#include <memory>
#include <vector>

#include "backends/verbs/config.h"
#include "backends/verbs/workers.h"

namespace freeflow::verbs {

class Gateway {
 public:
  // Null if the host has no RDMA-CM. `config` and `workers` outlive it.
  static std::unique_ptr<Gateway> Open(const Config& config, Workers& workers);
  ~Gateway();
  Gateway(const Gateway&) = delete;
  Gateway& operator=(const Gateway&) = delete;

  bool Listen(uint16_t port);
  void StopListening(uint16_t port);
  void Tell(const cm::Message& message);

  // Call TakeEvents() when it is readable.
  int descriptor() const { return channel_->fd; }
  void TakeEvents();
  void Deliver(nic::Listener& listener) {
    if (!news_.empty()) DeliverNews(listener);
  }
  bool has_news() const { return !news_.empty(); }

 private:
  struct Call {
    uint64_t number = 0;
    bool started_here = false;
    cm::Offer offer;         // until it is sent
    bool confirmed = false;  // both sides are ready
    bool ended = false;      // the core has forgotten it
  };

  Gateway(const Config& config, Workers& workers, rdma_event_channel* channel)
      : config_(config), workers_(workers), channel_(channel, rdma_destroy_event_channel) {}

  sockaddr_storage OwnAddress(uint16_t port) const;
  bool IsOnOwnPort(const rdma_cm_id& id) const;
  void Start(const cm::Message& request);
  void End(rdma_cm_id* id, const cm::Message& end);
  // False if the call is over.
  bool OnRequest(const rdma_cm_event& event);
  bool OnEvent(const rdma_cm_event& event, Call& call);
  void Report(const Call& call, cm::Message message);
  void Forget(rdma_cm_id* id);
  void DeliverNews(nic::Listener& listener);

  const Config& config_;
  Workers& workers_;
  std::shared_ptr<rdma_event_channel> channel_;
  std::map<uint16_t, rdma_cm_id*> listeners_;
  std::map<rdma_cm_id*, Call> calls_;
  std::map<std::pair<uint64_t, bool>, rdma_cm_id*> ids_;  // by number and `started_here`
  uint64_t last_number_ = 0;
  std::vector<cm::Message> news_;
};

}  // namespace freeflow::verbs
