#include "ffr/admin/attachment.h"

#include "ffr/os/new_file.h"
#include "ffr/os/read_file.h"

namespace freeflow::admin {

os::Result<nlohmann::json> ReadAttachment(const HostFolder& folder, const std::string& id) {
  constexpr size_t kMaxBytes = size_t{64} * 1024;
  const std::string path = folder.RecordOf(id);
  const os::Result<std::string> text = os::ReadFile(path, kMaxBytes);
  if (!text) return text.failure();
  nlohmann::json record = nlohmann::json::parse(*text, nullptr, false);
  if (record.is_object() && record["version"] > kAttachmentVersion)
    return os::Failure{path + " is of a later version of FreeFlow; install that"};
  if (!record.is_object() || record["version"] != kAttachmentVersion || record["id"] != id)
    return os::Failure{path + " is damaged; remove its container, or that file"};
  return record;
}

os::MaybeFailure WriteAttachment(const HostFolder& folder, nlohmann::json record) {
  record["version"] = kAttachmentVersion;
  const std::string path = folder.RecordOf(record["id"]);
  const std::string draft = path + ".new";
  const std::string text = record.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  if (os::WriteNewFile(draft, text + '\n', 0600) && rename(draft.c_str(), path.c_str()) == 0)
    return std::nullopt;
  os::Failure failure = os::SystemFailure("cannot write " + path);
  unlink(draft.c_str());
  return failure;
}

}  // namespace freeflow::admin
