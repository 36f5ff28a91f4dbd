// A container's claim on its name and addresses (`claim` in ffo/client/api.proto), as commands make
// it.
#pragma once

#include <sys/types.h>

#include "ffo/base/host/host_folder.h"
#include "ffo/base/os/unique_fd.h"
#include "ffo/client/records.h"

namespace freeflow::cli {

// While it lasts, root handles files as the folder's owner. So the service's user can read what
// root makes there, and cannot lead root elsewhere with a link.
class AsFolderOwner {
 public:
  explicit AsFolderOwner(const std::filesystem::path& folder);
  ~AsFolderOwner();
  AsFolderOwner(const AsFolderOwner&) = delete;
  AsFolderOwner& operator=(const AsFolderOwner&) = delete;

 private:
  uid_t user_;
  gid_t group_;
};

Result<os::UniqueFd> CreateClaimFile(const admin::HostFolder& host, const std::string& id);
// Returns the record as the orchestrator has completed it.
Result<records::Container> MakeClaim(const admin::HostFolder& host,
                                     const records::Container& requested);
// If the orchestrator is out of reach, its next sweep frees what was claimed.
void EndClaim(const admin::HostFolder& host, const std::string& id);

// An address that stays keeps its prefix length. A new one gets the tenant's.
records::Container WithAddresses(const records::Container& before, const Addresses& addresses);

}  // namespace freeflow::cli
