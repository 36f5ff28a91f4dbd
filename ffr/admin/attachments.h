// Keeps the router's containers in step with the records of those that engines run
// (ffr/protocol/attachment.h).
#pragma once

#include <string>

#include "ffr/container/containers.h"
#include "ffr/migration/migrations.h"

namespace freeflow::router {

class Attachments {
 public:
  Attachments(admin::HostFolder host, Containers& containers, Migrations& migrations)
      : host_(std::move(host)), containers_(containers), migrations_(migrations) {}

  bool HasRecord(const std::string& id) const { return host_.IsAttached(id); }
  // Adds, readdresses or removes one container, as its record says.
  Result<> Follow(const std::string& id);
  // For a router that starts. A bad record costs only its own container.
  void FollowAll();

 private:
  admin::HostFolder host_;
  Containers& containers_;
  Migrations& migrations_;
};

}  // namespace freeflow::router
