// Gives a virtual NIC to a container that an engine runs, and takes it away
// (ffr/admin/attachment.h). The CNI plugin and the OCI hook both use it.
#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "ffo/records.h"
#include "ffr/admin/host_folder.h"
#include "tools/freeflow/address.h"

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
  os::MaybeFailure Make(const std::string& tenant, const std::string& name,
                        const NetworkIdentity& identity,
                        const std::string& network_namespace) const;
  os::MaybeFailure Readdress(const NetworkIdentity& identity) const;
  // Succeeds if it is not there, and needs no daemon.
  os::MaybeFailure Remove() const;
  // Has the router follow the record, which fails unless the container then has its NIC.
  os::MaybeFailure TellRouter() const;
  os::MaybeFailure AddFinding(const std::string& finding) const;

  os::Result<nlohmann::json> Read() const;
  std::filesystem::path folder() const { return host_.attachments() / id_; }

 private:
  Attachment(admin::HostFolder host, std::string id) : host_(std::move(host)), id_(std::move(id)) {}

  os::MaybeFailure Record(const records::Container& claimed, const std::string& interface,
                          const std::string& network_namespace) const;
  os::MaybeFailure Change(const std::function<void(nlohmann::json&)>& change) const;
  os::UniqueFd Lock() const;

  admin::HostFolder host_;
  std::string id_;
  Key key_;
};

// The name itself if a container may have it. Otherwise its start and a digest of the whole.
std::string FitName(const std::string& name);

}  // namespace freeflow::cli
