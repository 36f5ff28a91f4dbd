#include "ffo/base/host/state_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "ffo/base/os/system_failure.h"
#include "ffo/base/os/unique_fd.h"

namespace freeflow::admin {
namespace {

namespace fs = std::filesystem;

constexpr const char* kMemberName = "member";

fs::path PathIn(const char* variable) {
  const char* value = std::getenv(variable);
  return value == nullptr ? "" : value;
}

fs::path LastingFolderOf(const fs::path& host) {
  if (host == "/run/freeflow") return "/var/lib/freeflow";
  const fs::path state =
      PathIn("XDG_STATE_HOME").empty() ? PathIn("HOME") / ".local/state" : PathIn("XDG_STATE_HOME");
  if (host == PathIn("XDG_RUNTIME_DIR") / "freeflow") return state / "freeflow";
  return host == "/tmp/freeflow-" + std::to_string(geteuid()) ? state / "freeflow/tmp" : host;
}

// In doubt, it does.
bool Exists(const fs::path& path) { return access(path.c_str(), F_OK) == 0 || errno != ENOENT; }

bool Sync(const fs::path& path) {
  const os::UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return file && fsync(file.get()) == 0;
}

Result<> WriteMark(const fs::path& path, const std::string& text) {
  if (std::ofstream(path) << text << std::flush && Sync(path) && Sync(path.parent_path()))
    return {};
  return os::SystemFailure("cannot write " + path.string());
}

}  // namespace

StateFolder::StateFolder(const HostFolder& host)
    : host_(host.path()), path_(LastingFolderOf(host.path())) {}

Result<> StateFolder::Prepare() const {
  const auto unusable = [&](int error) {
    return Failure{
        os::SystemFailure("cannot write to " + path_.string() + ", which keeps the policy", error)
            .message +
        "; mend that, or set FREEFLOW_DIR to a folder that outlasts a reboot"};
  };
  std::error_code error;
  fs::create_directories(path_, error);
  if (error || access(path_.c_str(), W_OK) != 0) return unusable(error ? error.value() : errno);
  // Release 0.1.0 could keep the file in the host's folder. Its log comes first, and itself last.
  if (path_ == host_ || !Exists(host_ / "state.db") || Exists(database())) return {};
  const fs::path draft = path_ / "draft";
  for (const char* name : {"state.db-wal", "state.db"}) {
    if (!Exists(host_ / name)) continue;
    if (fs::copy_file(host_ / name, draft, fs::copy_options::overwrite_existing, error) &&
        Sync(draft)) {
      fs::rename(draft, path_ / name, error);
    }
    if (error || !Exists(path_ / name)) return unusable(error ? error.value() : EIO);
  }
  for (const char* name : {"state.db", "state.db-wal"}) fs::remove(host_ / name, error);
  return {};
}

Result<> StateFolder::MarkAsMember(const std::string& flags) const {
  return Membership() == flags ? Result<>() : WriteMark(path_ / kMemberName, flags + '\n');
}

std::optional<std::string> StateFolder::Membership() const {
  if (!Exists(path_ / kMemberName)) return std::nullopt;
  std::string flags;
  std::getline(std::ifstream(path_ / kMemberName), flags);
  return flags;
}

void StateFolder::LeaveCluster() const {
  std::error_code ignored;
  for (const fs::path& mark : {PolicyMark(Store::kCluster), path_ / kMemberName})
    fs::remove(mark, ignored);
}

fs::path StateFolder::PolicyMark(Store store) const {
  return path_ / (store == Store::kOwn ? "has-had-policy" : "cluster-has-had-policy");
}

Result<> StateFolder::MarkPolicyIn(Store store) const {
  return HasHadPolicyIn(store) ? Result<>() : WriteMark(PolicyMark(store), "");
}

bool StateFolder::HasHadPolicyIn(Store store) const { return Exists(PolicyMark(store)); }

}  // namespace freeflow::admin
