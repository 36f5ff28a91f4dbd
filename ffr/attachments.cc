#include "ffr/attachments.h"

#include <spdlog/spdlog.h>

#include "ffr/admin/attachment.h"
#include "ffr/admin/protocol.h"

namespace freeflow::router {

os::MaybeFailure Attachments::Follow(const std::string& id) {
  if (!admin::IsContainerId(id)) return os::Failure{"the container's id is malformed"};
  const auto& all = containers_.all();
  const auto known = std::ranges::find_if(all, [&](const auto& entry) {
    return entry.second.spec.attached && entry.second.spec.id == id;
  });
  const os::Result<nlohmann::json> record = admin::ReadAttachment(host_, id);
  if (!record && record.failure().error == ENOENT) {
    if (known == all.end()) return std::nullopt;
    const ContainerId ended = known->first;
    migrations_.Forget(ended);
    containers_.Remove(ended);
    return std::nullopt;
  }
  os::Result<ContainerSpec> spec = record ? ReadSpec(*record) : record.failure();
  if (!spec) return spec.failure();
  if (known != all.end()) {
    if (known->second.spec.addresses == spec->addresses) return std::nullopt;
    return containers_.Readdress(known->first, spec->addresses, spec->interface);
  }
  spec->attached = true;
  const os::Result<ContainerId> added = containers_.Add(*spec);
  return added ? os::MaybeFailure() : added.failure();
}

void Attachments::FollowAll() {
  std::set<std::string> ids = host_.AttachmentIds();
  for (const auto& [key, container] : containers_.all()) {
    if (container.spec.attached) ids.insert(container.spec.id);
  }
  for (const std::string& id : ids) {
    if (const os::MaybeFailure failure = Follow(id))
      spdlog::error("an engine's container has no NIC: {}", failure->message);
  }
}

}  // namespace freeflow::router
