#include "tools/freeflow/host/claim.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/fsuid.h>
#include <sys/stat.h>

#include "ffo/base/os/system_failure.h"
#include "tools/freeflow/host/daemons.h"

namespace freeflow::cli {

// An id of -1 changes nothing, and gives the current one.
AsFolderOwner::AsFolderOwner(const std::filesystem::path& folder)
    : user_(setfsuid(-1)), group_(setfsgid(-1)) {
  struct stat status{};
  if (geteuid() != 0 || stat(folder.c_str(), &status) != 0) return;
  setfsgid(status.st_gid);
  setfsuid(status.st_uid);
}

AsFolderOwner::~AsFolderOwner() {
  setfsuid(user_);
  setfsgid(group_);
}

// It is locked before it has its name, or the orchestrator could take it for one that has ended.
Result<os::UniqueFd> CreateClaimFile(const admin::HostFolder& host, const std::string& id) {
  const AsFolderOwner owner(host.path());
  const std::string path = host.claims() / id;
  const std::string draft = path + ".new";
  mkdir(host.claims().c_str(), 0700);
  unlink(draft.c_str());
  os::UniqueFd file(open(draft.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (file.get() >= 0 && flock(file.get(), LOCK_EX) == 0 &&
      rename(draft.c_str(), path.c_str()) == 0)
    return file;
  return os::SystemFailure("cannot create a file in " + host.claims().string());
}

Result<records::Container> MakeClaim(const admin::HostFolder& host,
                                     const records::Container& requested) {
  api::Request request;
  *request.mutable_claim() = requested;
  const Result<api::Reply> reply = AskOrchestrator(host, request);
  if (!reply) return reply.error();
  return reply->container();
}

void EndClaim(const admin::HostFolder& host, const std::string& id) {
  {
    const AsFolderOwner owner(host.path());
    unlink((host.claims() / id).c_str());
  }
  Result<ffo::Channel> orchestrator = ffo::Channel::Connect(host.orchestrator().socket);
  if (!orchestrator) return;
  api::Request request;
  request.mutable_release();
  orchestrator->SetTimeout(std::chrono::seconds(1));
  static_cast<void>(orchestrator->Call(request));
}

records::Container WithAddresses(const records::Container& before, const Addresses& addresses) {
  records::Container after = before;
  after.clear_addresses();
  for (const std::optional<Gid>& address : {addresses.ipv4, addresses.ipv6}) {
    if (!address) continue;
    const auto kept =
        std::ranges::find(before.addresses(), ffo::BytesOf(*address), &records::Subnet::address);
    *after.add_addresses() = kept != before.addresses().end() ? *kept : ffo::RecordOf({*address});
  }
  return after;
}

}  // namespace freeflow::cli
