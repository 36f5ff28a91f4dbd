// The folder that holds one host's sockets and logs.
#pragma once

#include <filesystem>
#include <set>

#include "core/types/result.h"

namespace freeflow::admin {

struct DaemonFiles {
  std::string role;
  std::string program;
  std::filesystem::path socket;
  std::filesystem::path lock;  // held for as long as it runs
  std::filesystem::path log;
  std::filesystem::path older_log;
};

inline constexpr size_t kContainerIdLength = 32;

inline bool IsContainerId(std::string_view text) {
  return text.size() == kContainerIdLength &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// Whether a living process holds the file's lock, as a daemon or a container's supervisor does.
bool IsLocked(const std::filesystem::path& path);

class HostFolder {
 public:
  // FREEFLOW_DIR; else /run/freeflow for root, $XDG_RUNTIME_DIR/freeflow, or /tmp/freeflow-UID.
  static HostFolder FromEnvironment();
  // That of another host on this machine.
  static HostFolder At(std::filesystem::path path) { return HostFolder(std::move(path)); }

  // Makes the folder if need be, and checks that nobody else can put things in it.
  Result<> Prepare() const;

  // Whether the Helm chart's pod runs this host.
  bool IsOnKubernetes() const;
  // Fails for such a host, whose daemons, policy and containers no command may change.
  Result<> CheckIsNotOnKubernetes() const;

  // These remove what FreeFlow has made under containers() and claims(), and nothing else there.
  // host_names() goes with the claims.
  // The claim of an attached container stays.
  void RemoveContainerFolders(const std::set<std::string>& except = {}) const;
  void RemoveClaims() const;

  const std::filesystem::path& path() const { return path_; }
  DaemonFiles router() const { return FilesOf("router", "ffr"); }
  DaemonFiles orchestrator() const { return FilesOf("orchestrator", "ffo"); }
  // What the daemons were started with, for starting one of them again.
  std::filesystem::path flags() const { return path_ / "flags.json"; }
  std::filesystem::path metrics_socket() const { return path_ / "metrics.sock"; }
  std::filesystem::path claims() const { return path_ / "claims"; }
  // For each tenant, its containers' /etc/hosts.
  std::filesystem::path host_names() const { return path_ / "host-names"; }
  std::filesystem::path containers() const { return path_ / "containers"; }
  // For each container of an engine, a record and a folder (attachment.h). Only the owner may
  // enter, since any user can read a mount's source.
  std::filesystem::path attachments() const { return path_ / "attachments"; }
  std::filesystem::path RecordOf(const std::string& attachment) const {
    return attachments() / (attachment + ".json");
  }
  // In doubt, it is.
  bool IsAttached(const std::string& id) const;
  std::set<std::string> AttachmentIds() const;

 private:
  explicit HostFolder(std::filesystem::path path) : path_(std::move(path)) {}

  DaemonFiles FilesOf(const std::string& role, const std::string& program) const;

  std::filesystem::path path_;
};

}  // namespace freeflow::admin
