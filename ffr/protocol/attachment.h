// The record of a container that an engine runs: format 1.
//
// No process of ours stays beside such a container. It has its name, its addresses and its place in
// the router for as long as this file is there, whichever daemons come and go. It is a JSON object
// with the fields of Join (protocol.h), and these:
//
//   container  the engine's id for it
//   network    the name of the CNI network that attached it; absent if the OCI hook did
//   namespace  its network namespace, in a form that is never used twice
//   findings   what is wrong with its images, for `freeflow doctor`
//
// Kubernetes' node agent writes the records of pods (tools/kubernetes/router/records.go).
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "ffo/base/host/host_folder.h"

namespace freeflow::admin {

inline constexpr int kAttachmentVersion = 1;

// If there is none, the failure's `error` is ENOENT.
Result<nlohmann::json> ReadAttachment(const HostFolder& folder, const std::string& id);
// A reader gets the old record or the new.
Result<> WriteAttachment(const HostFolder& folder, nlohmann::json record);

}  // namespace freeflow::admin
