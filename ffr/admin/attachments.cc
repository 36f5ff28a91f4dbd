#include "ffr/admin/attachments.h"

#include <spdlog/spdlog.h>

#include "ffo/base/host/host_folder.h"
#include "ffr/protocol/attachment.h"

namespace freeflow::router {

Result<> Attachments::Follow(const std::string& id) {
  if (!admin::IsContainerId(id)) return Failure{"the container's id is malformed"};
  const auto& all = containers_.all();
  const auto known = std::ranges::find_if(all, [&](const auto& entry) {
    return entry.second.spec.attached && entry.second.spec.id == id;
  });
  const Result<nlohmann::json> record = admin::ReadAttachment(host_, id);
  if (!record && record.error().code == ENOENT) {
    if (known == all.end()) return {};
    const ContainerId ended = known->first;
    migrations_.Forget(ended);
    containers_.Remove(ended);
    return {};
  }
  Result<ContainerSpec> spec = record ? ReadSpec(*record) : record.error();
  if (!spec) return spec.error();
  if (known != all.end()) {
    if (known->second.spec.addresses == spec->addresses) return {};
    return containers_.Readdress(known->first, spec->addresses, spec->interface);
  }
  spec->attached = true;
  const Result<ContainerId> added = containers_.Add(*spec);
  return added ? Result<>() : added.error();
}

void Attachments::FollowAll() {
  std::set<std::string> ids = host_.AttachmentIds();
  for (const auto& [key, container] : containers_.all()) {
    if (container.spec.attached) ids.insert(container.spec.id);
  }
  for (const std::string& id : ids) {
    if (const Result<> followed = Follow(id); !followed)
      spdlog::error("an engine's container has no NIC: {}", followed.error().message);
  }
}

}  // namespace freeflow::router
