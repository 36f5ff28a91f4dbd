#include "ffr/protocol/attachment.h"

#include "ffo/base/os/new_file.h"
#include "ffo/base/os/read_file.h"
#include "ffo/base/os/system_failure.h"
#include "ffr/protocol/json_message.h"

namespace freeflow::admin {

Result<nlohmann::json> ReadAttachment(const HostFolder& folder, const std::string& id) {
  constexpr size_t kMaxBytes = size_t{64} * 1024;
  const std::string path = folder.RecordOf(id);
  const Result<std::string> text = os::ReadFile(path, kMaxBytes);
  if (!text) return text.error();
  nlohmann::json record = nlohmann::json::parse(*text, nullptr, false);
  if (record.is_object() && record["version"] > kAttachmentVersion)
    return Failure{path + " is of a later version of FreeFlow; install that"};
  if (!record.is_object() || record["version"] != kAttachmentVersion || record["id"] != id)
    return Failure{path + " is damaged; remove its container, or that file"};
  return record;
}

Result<> WriteAttachment(const HostFolder& folder, nlohmann::json record) {
  record["version"] = kAttachmentVersion;
  const std::string path = folder.RecordOf(record["id"]);
  const std::string draft = path + ".new";
  const std::string text = Dump(record);
  if (os::WriteNewFile(draft, text + '\n', 0600) && rename(draft.c_str(), path.c_str()) == 0)
    return {};
  Failure failure = os::SystemFailure("cannot write " + path);
  unlink(draft.c_str());
  return failure;
}

}  // namespace freeflow::admin
