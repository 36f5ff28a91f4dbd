#include "tools/freeflow/engines/attachment.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "ffo/base/names/names.h"
#include "ffo/base/os/system_failure.h"
#include "ffr/protocol/attachment.h"
#include "tools/freeflow/host/claim.h"
#include "tools/freeflow/host/daemons.h"
#include "tools/freeflow/host/wait.h"

namespace freeflow::cli {
namespace {

constexpr size_t kMaxFindings = 16;

void PutAddresses(nlohmann::json& record, const records::Container& claimed,
                  const std::string& interface) {
  record["interface"] = interface;
  record["addresses"] = nlohmann::json::array();
  for (const records::Subnet& address : claimed.addresses())
    record["addresses"].push_back(ffo::FormatAddress(ffo::GidOf(address.address())));
}

records::Container RequestFor(const std::string& id, const std::string& tenant,
                              const std::string& name, const Addresses& addresses) {
  records::Container requested;
  requested.set_id(id);
  requested.set_tenant(tenant);
  requested.set_name(name);
  return WithAddresses(requested, addresses);
}

}  // namespace

std::string FitName(const std::string& name) {
  if (ffo::CheckName("container", name)) return name;
  std::string start = name.substr(0, 46);
  std::erase_if(start, [](char c) { return !ffo::CheckName("", std::string("a") + c); });
  start.erase(0, start.find_first_not_of("-_."));
  return start + (start.empty() ? "" : "-") + ffo::PublicIdOf(name).substr(0, 16);
}

Attachment::Attachment(admin::HostFolder host, const Key& key)
    : host_(std::move(host)),
      id_(ffo::PublicIdOf(key.container + '/' + key.network + '/' + key.interface)),
      key_(key) {}

std::vector<std::pair<Attachment, nlohmann::json>> Attachment::All(const admin::HostFolder& host) {
  std::vector<std::pair<Attachment, nlohmann::json>> all;
  for (const std::string& id : host.AttachmentIds()) {
    Attachment attachment(host, id);
    if (Result<nlohmann::json> record = attachment.Read())
      all.emplace_back(std::move(attachment), std::move(*record));
  }
  return all;
}

Result<nlohmann::json> Attachment::Read() const {
  const AsFolderOwner owner(host_.path());
  return admin::ReadAttachment(host_, id_);
}

// So that a change cannot bring back a record that is being removed.
os::UniqueFd Attachment::Lock() const {
  os::UniqueFd lock(open(host_.attachments().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (lock) TEMP_FAILURE_RETRY(flock(lock.get(), LOCK_EX));
  return lock;
}

Result<> Attachment::Make(const std::string& tenant, const std::string& name,
                          const NetworkIdentity& identity,
                          const std::string& network_namespace) const {
  if (const auto router = ConnectToRouter(host_); !router) return router.error();
  // An engine that has crashed may start a container again without having removed it.
  if (host_.IsAttached(id_)) RETURN_IF_ERROR(Remove());
  const Result<os::UniqueFd> lock = CreateClaimFile(host_, id_);
  if (!lock) return lock.error();
  const Result<records::Container> claimed =
      MakeClaim(host_, RequestFor(id_, tenant, name, identity.addresses));
  Result<> made =
      claimed ? Record(*claimed, identity.interface, network_namespace) : claimed.error();
  if (made) made = TellRouter();
  if (!made) std::ignore = Remove();
  return made;
}

Result<> Attachment::Record(const records::Container& claimed, const std::string& interface,
                            const std::string& network_namespace) const {
  nlohmann::json record = {{"id", id_},
                           {"name", claimed.name()},
                           {"tenant", claimed.tenant()},
                           {"container", key_.container},
                           {"namespace", network_namespace}};
  if (!key_.network.empty()) record["network"] = key_.network;
  PutAddresses(record, claimed, interface);
  const AsFolderOwner owner(host_.path());
  mkdir(host_.attachments().c_str(), 0700);
  // Whatever the engine's umask, every user in the container may look.
  if ((mkdir(folder().c_str(), 0755) != 0 && errno != EEXIST) || chmod(folder().c_str(), 0755) != 0)
    return os::SystemFailure("cannot make a folder in " + host_.attachments().string());
  return admin::WriteAttachment(host_, std::move(record));
}

Result<> Attachment::Change(const std::function<void(nlohmann::json&)>& change) const {
  const AsFolderOwner owner(host_.path());
  const os::UniqueFd lock = Lock();
  Result<nlohmann::json> record = Read();
  if (!record) return record.error();
  change(*record);
  return admin::WriteAttachment(host_, std::move(*record));
}

Result<> Attachment::Readdress(const NetworkIdentity& identity) const {
  const Result<nlohmann::json> before = Read();
  if (!before) return before.error();
  const Result<records::Container> claimed = MakeClaim(
      host_, RequestFor(id_, before->at("tenant"), before->at("name"), identity.addresses));
  if (!claimed) return claimed.error();
  RETURN_IF_ERROR(
      Change([&](nlohmann::json& record) { PutAddresses(record, *claimed, identity.interface); }));
  return TellRouter();
}

Result<> Attachment::AddFinding(const std::string& finding) const {
  return Change([&](nlohmann::json& record) {
    nlohmann::json& findings = record["findings"];
    if (findings.size() < kMaxFindings &&
        std::count(findings.begin(), findings.end(), finding) == 0)
      findings.push_back(finding);
  });
}

Result<> Attachment::TellRouter() const {
  Result<admin::Client::Reply> reply = Failure{};
  const bool answered = WaitUntil(std::chrono::seconds(10), [&] {
    Result<admin::Client> router = ConnectToRouter(host_);
    reply = router ? router->Call(admin::Attach{id_}) : router.error();
    // A router that hands over drops its connections.
    if (!reply) return reply.error().code != ECONNRESET && reply.error().code != EPIPE;
    return !reply->fields.contains("not_yet");
  });
  if (!reply) return reply.error();
  return answered ? Result<>() : Failure{reply->fields["not_yet"], EAGAIN};
}

Result<> Attachment::Remove() const {
  {
    const AsFolderOwner owner(host_.path());
    const os::UniqueFd lock = Lock();
    if (unlink(host_.RecordOf(id_).c_str()) != 0 && errno != ENOENT)
      return os::SystemFailure("cannot remove " + host_.RecordOf(id_).string());
  }
  if (Result<> told = TellRouter(); !told && told.error().code != ENOENT) return told;
  EndClaim(host_, id_);
  const AsFolderOwner owner(host_.path());
  std::error_code error;
  std::filesystem::remove_all(folder(), error);
  if (error) return os::SystemFailure("cannot remove " + folder().string(), error.value());
  return {};
}

}  // namespace freeflow::cli
