// Decides, once, whether a container has moved: by one key in the store (records::Move).
// Each call is as api.proto has it, and one that fails can be repeated.
#pragma once

#include "ffo/client/api.pb.h"
#include "ffo/daemon/view.h"

namespace freeflow::ffo {

Result<> OpenMigration(View& view, const api::MigrationStep& step);
// Both are true if the container has moved.
Result<bool> CommitMigration(View& view, const api::MigrationStep& step);
Result<bool> CloseMigration(View& view, const api::MigrationStep& step);

// Whether this host's claim of that container is over, though its supervisor has yet to let go.
bool HasMovedAway(const ClusterState& cluster, const records::Container& container);

}  // namespace freeflow::ffo
