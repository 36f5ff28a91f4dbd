// The folder that holds one host's sockets and log.
#pragma once

#include <filesystem>

#include "ffr/os/result.h"

namespace freeflow::admin {

class HostFolder {
 public:
  // FREEFLOW_DIR; else /run/freeflow for root, $XDG_RUNTIME_DIR/freeflow, or /tmp/freeflow-UID.
  static HostFolder FromEnvironment();

  // Makes the folder if need be, and checks that nobody else can put things in it.
  os::MaybeFailure Prepare() const;

  // Removes what routers have made under containers(), and nothing else that may be there.
  void RemoveContainerFolders() const;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path socket() const { return path_ / "router.sock"; }
  std::filesystem::path lock() const { return path_ / "router.lock"; }
  std::filesystem::path log() const { return path_ / "router.log"; }
  std::filesystem::path older_log() const { return path_ / "router.1.log"; }
  std::filesystem::path containers() const { return path_ / "containers"; }

 private:
  explicit HostFolder(std::filesystem::path path) : path_(std::move(path)) {}

  std::filesystem::path path_;
};

}  // namespace freeflow::admin
