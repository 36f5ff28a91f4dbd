// Starts, reaches and stops this host's orchestrator and router.
#pragma once

#include <optional>
#include <string>

#include "ffo/base/host/settings.h"
#include "ffo/client/channel.h"
#include "ffr/protocol/client.h"

namespace freeflow::cli {

struct UpOptions {
  admin::Settings settings;
  std::optional<std::string> mode;  // none: adaptive for a new router, unchanged for a running one
  bool no_realtime = false;
};

// Starts whichever of the two does not run, as it was started before unless both are new and
// `options` has settings. Of several callers at once, one starts them.
Result<> EnsureDaemons(const admin::HostFolder& folder, const UpOptions& options = {});

// Starts a router that takes over from the running one, with its settings. Returns the new one's
// status. After a failure, the old one goes on.
Result<nlohmann::json> ReplaceRouter(const admin::HostFolder& folder,
                                     const admin::Settings& changes, bool force);

// With a failure that says what to do if it does not run.
Result<admin::Client> ConnectToRouter(const admin::HostFolder& folder);
Result<api::Reply> AskOrchestrator(const admin::HostFolder& folder, const api::Request& request);

// The address that the host advertises, if the caller is in the router's network namespace.
std::optional<Gid> AdvertisedHere(const admin::HostFolder& folder);

// Returns what the orchestrator said last; none if no daemon ran.
Result<std::optional<api::Reply>> StopDaemons(const admin::HostFolder& folder);

}  // namespace freeflow::cli
