// Freezes a tree of processes into files, and starts it again from them, with CRIU.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "ffr/os/result.h"
#include "ffr/os/unique_fd.h"

namespace freeflow::cli {

os::MaybeFailure CheckCriu();

// How CRIU knows this process's standard streams. /dev/null has an empty name.
os::Result<std::vector<std::string>> NameStreams();
// Of the process and all below it.
uint64_t ResidentBytes(pid_t root);

// A private folder in $TMPDIR or /var/tmp, which goes with this.
class Images {
 public:
  // It fails unless that many bytes are free there.
  static os::Result<std::unique_ptr<Images>> Create(uint64_t size_bytes);
  ~Images();
  Images(const Images&) = delete;
  Images& operator=(const Images&) = delete;

  const std::filesystem::path& folder() const { return folder_; }

  // If this succeeds, the processes stay frozen until EndDump().
  os::MaybeFailure Dump(pid_t root);
  // They are killed if they have moved, and otherwise go on.
  void EndDump(bool moved);
  // The root becomes a child of this process, and gets its standard streams in place of `streams`.
  os::Result<pid_t> Restore(const std::vector<std::string>& streams) const;

 private:
  explicit Images(std::filesystem::path folder) : folder_(std::move(folder)) {}
  pid_t StartCriu(const std::string& action, const std::vector<std::string>& flags) const;
  os::Failure FailureOf(const std::string& action) const;

  std::filesystem::path folder_;
  pid_t dumper_ = -1;
  os::UniqueFd hook_;
};

// CRIU runs this program at each step of a dump. None if that is not why it runs.
std::optional<int> RunAsCriuHook();

}  // namespace freeflow::cli
