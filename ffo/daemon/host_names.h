// Keeps a hosts(5) file for each tenant that has a container with `--ip` here. It has the names of
// the tenant's containers on all hosts, and is those containers' /etc/hosts.
#pragma once

#include <filesystem>

#include "ffo/daemon/view.h"

namespace freeflow::ffo {

// Any thread may call it.
class HostNames {
 public:
  HostNames(View& view, std::filesystem::path folder) : view_(view), folder_(std::move(folder)) {}

  // Afterwards the files have all that the view had before.
  void Refresh();
  // On a thread of its own.
  [[noreturn]] void Follow();
  // The last call.
  void Close() { mutex_.lock(); }

 private:
  struct File {
    size_t hash = 0;
    View::Clock::time_point needed_at;
  };

  View& view_;
  std::filesystem::path folder_;
  std::mutex mutex_;
  std::optional<Revision> written_at_;
  std::map<std::string, File> files_;  // by tenant
};

}  // namespace freeflow::ffo
