// The router's part in moving a container to another host. The container's supervisor leads.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>

#include "ffr/migration/migration_end.h"
#include "ffr/peers/peer_links.h"

namespace freeflow::router {

class Migrations {
 public:
  // Sends an event to a container's supervisor. False if it has none.
  using Tell = std::function<bool(ContainerId, nlohmann::json)>;

  Migrations(MigrationEnd::Parts parts, PeerLinks& links) : parts_(parts), links_(links) {}
  void SetTell(Tell tell) { tell_ = std::move(tell); }

  // From any host.
  Result<nlohmann::json> Order(admin::Migrate request);
  Result<nlohmann::json> Follow(const admin::FollowMigration& request) const;

  // From the container's supervisor.
  void Expect(ContainerId container, const admin::MigrationTerms& terms);
  void Serve(ContainerId container, const admin::StartMigration& request);
  void Serve(ContainerId container, const admin::CancelMigration& request);
  void Serve(ContainerId container, const admin::DecideMigration& request);
  void Serve(ContainerId container, const admin::ReportMigration& request);
  // The supervisor has gone.
  void Forget(ContainerId container);

  void OnFrame(NodeId from, const MigrationPart& part);
  void OnContactLost(NodeId node);

 private:
  struct End {
    std::shared_ptr<MigrationEnd> end;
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

  void Begin(ContainerId container, const admin::MigrationTerms& terms, bool arrives);
  void Send(NodeId to, uint64_t id, const migration::Message& message);
  void OnProgress(ContainerId container, const admin::MigrationProgress& progress);

  MigrationEnd::Parts parts_;
  PeerLinks& links_;
  Tell tell_;
  std::map<ContainerId, End> ends_;
  std::deque<Report> reports_;  // oldest first
};

}  // namespace freeflow::router
