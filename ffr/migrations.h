// The router's part in moving a container to another host. The container's supervisor leads, and
// hears of each MoveEnd::Event by its name in lower case: {event, why, took_ns}.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>

#include "ffr/move_end.h"
#include "ffr/peers/peer_links.h"

namespace freeflow::router {

class Migrations {
 public:
  // Sends an event to a container's supervisor. False if it has none.
  using Tell = std::function<bool(ContainerId, nlohmann::json)>;

  Migrations(MoveEnd::Parts parts, PeerLinks& links) : parts_(parts), links_(links) {}
  void SetTell(Tell tell) { tell_ = std::move(tell); }

  // `migrate` and `migration` (admin/protocol.h), from any host.
  nlohmann::json Order(const nlohmann::json& request);
  nlohmann::json Progress(const nlohmann::json& request) const;

  // From the container's supervisor. `move` is that of its `join`.
  void Expect(ContainerId container, const nlohmann::json& move);
  // False unless it is `depart`, `cancel`, `decide` or `report`.
  bool Serve(ContainerId container, const nlohmann::json& request);
  // The supervisor has gone.
  void Forget(ContainerId container);

  void OnFrame(NodeId from, const MovePart& part);
  void OnContactLost(NodeId node);

 private:
  struct End {
    std::shared_ptr<MoveEnd> end;
    uint64_t id;
    NodeId other;
    bool arrives;
    std::string received;
  };

  struct Report {
    uint64_t id;
    ContainerId container;
    nlohmann::json steps = nlohmann::json::array();
    nlohmann::json result;
  };

  void Begin(ContainerId container, const nlohmann::json& move, bool arrives);
  void Send(NodeId to, uint64_t id, const move::Message& message);
  void OnEvent(ContainerId container, const MoveEnd::Event& event);

  MoveEnd::Parts parts_;
  PeerLinks& links_;
  Tell tell_;
  std::map<ContainerId, End> ends_;
  std::deque<Report> reports_;  // oldest first
};

}  // namespace freeflow::router
