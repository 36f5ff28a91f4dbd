// Gives a virtual NIC to a container that an engine runs, and takes it away
// (ffr/protocol/attachment.h). The CNI plugin and the OCI hook both use it.
#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "ffo/base/host/host_folder.h"
#include "ffo/client/records.h"
#include "tools/freeflow/host/address.h"

namespace freeflow::cli {

class Attachment {
 public:
  // What an engine knows it by. The hook's have only a container.
  struct Key {
    std::string container;
    std::string network;
    std::string interface;
  };

  Attachment(admin::HostFolder host, const Key& key);
  // Each that has a sound record.
  static std::vector<std::pair<Attachment, nlohmann::json>> All(const admin::HostFolder& host);

  // After a failure, nothing is left. `network_namespace` is from NamespaceIdentity().
  Result<> Make(const std::string& tenant, const std::string& name, const NetworkIdentity& identity,
                const std::string& network_namespace) const;
  Result<> Readdress(const NetworkIdentity& identity) const;
  // Succeeds if it is not there, and needs no daemon.
  Result<> Remove() const;
  // Has the router follow the record, which fails unless the container then has its NIC.
  Result<> TellRouter() const;
  Result<> AddFinding(const std::string& finding) const;

  Result<nlohmann::json> Read() const;
  std::filesystem::path folder() const { return host_.attachments() / id_; }

 private:
  Attachment(admin::HostFolder host, std::string id) : host_(std::move(host)), id_(std::move(id)) {}

  Result<> Record(const records::Container& claimed, const std::string& interface,
                  const std::string& network_namespace) const;
  Result<> Change(const std::function<void(nlohmann::json&)>& change) const;
  os::UniqueFd Lock() const;

  admin::HostFolder host_;
  std::string id_;
  Key key_;
};

// The name itself if a container may have it. Otherwise its start and a digest of the whole.
std::string FitName(const std::string& name);

}  // namespace freeflow::cli
