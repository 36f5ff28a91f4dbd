// Serves the admin protocol (admin/protocol.h) on the host's socket.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "ffr/admin/settings.h"
#include "ffr/containers.h"
#include "ffr/event_loop.h"
#include "ffr/pacer.h"
#include "ffr/peers/peer_links.h"

namespace freeflow::router {

class AdminServer {
 public:
  struct Parts {
    EventLoop& loop;
    Shard& shard;
    Containers& containers;
    Pacer& pacer;
    const PeerLinks& links;
    std::string nic;
    admin::Settings settings;
    std::function<void()> stop;
  };

  explicit AdminServer(Parts parts) : parts_(std::move(parts)) {}

  os::MaybeFailure Listen(const std::filesystem::path& socket);

 private:
  struct Connection {
    std::unique_ptr<EventLoop::Watch> watch;
    std::optional<std::string> container;  // the one that lasts as long as this connection
  };
  struct Exchange;

  void Accept();
  void OnPacket(uint64_t id);
  os::MaybeFailure Serve(Exchange& exchange);
  os::MaybeFailure Join(Exchange& exchange);
  os::MaybeFailure Configure(const nlohmann::json& request);
  nlohmann::json Status(const std::string& after) const;

  Parts parts_;
  std::unique_ptr<EventLoop::Watch> listener_;
  std::map<uint64_t, Connection> connections_;
  uint64_t last_id_ = 0;
};

}  // namespace freeflow::router
