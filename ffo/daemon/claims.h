// Keeps the store in step with this host's containers.
//
// A container's supervisor locks a file in the host's folder, and its record is written there. So
// an orchestrator that starts after a crash knows which containers live, and the kernel says when
// one has ended. An engine's container has no supervisor, and lives while it has a record
// (ffr/protocol/attachment.h).
#pragma once

#include <filesystem>

#include "ffo/base/host/host_folder.h"
#include "ffo/base/os/unique_fd.h"
#include "ffo/client/api.pb.h"
#include "ffo/daemon/view.h"

namespace freeflow::ffo {

// Any thread may call it.
class Claims {
 public:
  Claims(View& view, admin::HostFolder host)
      : view_(view), host_(std::move(host)), folder_(host_.claims()) {}

  // As `claim` in api.proto.
  Result<records::Container> Claim(records::Container requested);
  // As `arrive`.
  Result<bool> Arrive(const api::MigrationStep& step);
  // Frees what containers that have ended held, and writes again what the store has lost.
  Result<> Sweep();
  // The last call. Returns the containers that still run.
  std::vector<records::Container> Close();

 private:
  Result<records::Container> Place(const records::Container& requested);
  Result<> Keep(const os::UniqueFd& file, const records::Container& container);
  void ReadFolder();
  Result<> Reconcile();

  View& view_;
  admin::HostFolder host_;
  std::filesystem::path folder_;
  std::timed_mutex mutex_;
  std::map<std::string, records::Container> held_;  // by id
  // Those that may have become this host's, by a commit whose answer was lost.
  std::map<std::string, records::Container> arriving_;
  std::optional<Revision> in_step_at_;
};

}  // namespace freeflow::ffo
