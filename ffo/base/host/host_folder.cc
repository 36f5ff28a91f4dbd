#include "ffo/base/host/host_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

#include "ffo/base/os/system_failure.h"
#include "ffo/base/os/unique_fd.h"

namespace freeflow::admin {
namespace {

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

void RemoveByContainerId(const std::filesystem::path& folder,
                         const std::set<std::string>& except = {}) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    // A link leads to a container that has moved to another host on this machine.
    const bool in_use = except.contains(entry.path().filename()) ||
                        (entry.is_symlink(ignored) && std::filesystem::exists(entry, ignored));
    if (!in_use && IsContainerId(entry.path().filename().string()))
      std::filesystem::remove_all(entry, ignored);
  }
  rmdir(folder.c_str());
}

}  // namespace

bool IsLocked(const std::filesystem::path& path) {
  const os::UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return file && flock(file.get(), LOCK_SH | LOCK_NB) != 0;
}

HostFolder HostFolder::FromEnvironment() {
  std::filesystem::path path = Variable("FREEFLOW_DIR");
  if (path.empty()) {
    const std::string runtime = Variable("XDG_RUNTIME_DIR");
    if (geteuid() == 0) {
      path = "/run/freeflow";
    } else if (!runtime.empty() && access(runtime.c_str(), W_OK) == 0) {
      path = runtime + "/freeflow";
    } else {
      path = "/tmp/freeflow-" + std::to_string(geteuid());
    }
  }
  std::error_code ignored;
  return HostFolder(std::filesystem::absolute(path, ignored).lexically_normal());
}

Result<> HostFolder::Prepare() const {
  const std::string fix = "; set FREEFLOW_DIR to a folder of your own";
  std::error_code error;
  // Others may pass through, for programs that drop privileges inside a container.
  if (std::filesystem::create_directories(path_, error)) chmod(path_.c_str(), 0711);
  struct stat link{};
  struct stat folder{};
  if (error || lstat(path_.c_str(), &link) != 0 || stat(path_.c_str(), &folder) != 0) {
    return Failure{
        os::SystemFailure("cannot create " + path_.string(), error ? error.value() : errno)
            .message +
        fix};
  }
  if (folder.st_uid != geteuid() || (link.st_uid != geteuid() && link.st_uid != 0)) {
    return Failure{
        path_.string() + " belongs to another user" + fix +
        (geteuid() == 0 ? ", or if it is the service's, run `systemctl start freeflow`" : "")};
  }
  if ((folder.st_mode & S_IWOTH) != 0 && (folder.st_mode & S_ISVTX) == 0) {
    return Failure{"anyone can write to " + path_.string() + "; run `chmod o-w` on it"};
  }
  return {};
}

// The node agents elect their leader there.
bool HostFolder::IsOnKubernetes() const { return access((path_ / "agents").c_str(), F_OK) == 0; }

Result<> HostFolder::CheckIsNotOnKubernetes() const {
  if (!IsOnKubernetes()) return {};
  return Failure{
      "Kubernetes runs the host in " + path_.string() +
      "; change its router or its policy with `helm upgrade`, and its pods with `kubectl`"};
}

DaemonFiles HostFolder::FilesOf(const std::string& role, const std::string& program) const {
  const std::string stem = path_ / role;
  return {role, program, stem + ".sock", stem + ".lock", stem + ".log", stem + ".1.log"};
}

void HostFolder::RemoveContainerFolders(const std::set<std::string>& except) const {
  RemoveByContainerId(containers(), except);
}
void HostFolder::RemoveClaims() const {
  RemoveByContainerId(claims(), AttachmentIds());
  rmdir(attachments().c_str());
  std::error_code ignored;
  std::filesystem::remove_all(host_names(), ignored);
}

bool HostFolder::IsAttached(const std::string& id) const {
  return access(RecordOf(id).c_str(), F_OK) == 0 || errno != ENOENT;
}

std::set<std::string> HostFolder::AttachmentIds() const {
  std::set<std::string> ids;
  std::error_code ignored;  // there is no folder until one is attached
  for (const auto& entry : std::filesystem::directory_iterator(attachments(), ignored)) {
    if (entry.path().extension() == ".json" && IsContainerId(entry.path().stem().native()))
      ids.insert(entry.path().stem());
  }
  return ids;
}

}  // namespace freeflow::admin
