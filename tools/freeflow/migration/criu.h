// Freezes a tree of processes into files, and starts it again from them, with CRIU.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/types/result.h"
#include "ffo/base/os/unique_fd.h"

namespace freeflow::cli {

Result<> CheckCriu();

// How CRIU knows this process's standard streams. /dev/null has an empty name.
Result<std::vector<std::string>> NameStreams();
// Of the process and all below it.
uint64_t ResidentBytes(pid_t root);

// A private folder in $TMPDIR or /var/tmp, which goes with this.
class Images {
 public:
  // It fails unless that many bytes are free there.
  static Result<std::unique_ptr<Images>> Create(uint64_t size_bytes);
  ~Images();
  Images(const Images&) = delete;
  Images& operator=(const Images&) = delete;

  const std::filesystem::path& folder() const { return folder_; }

  // If this succeeds, the processes stay frozen until EndDump().
  Result<> Dump(pid_t root);
  // They are killed if they have moved, and otherwise go on.
  void EndDump(bool migrated);
  // The root becomes a child of this process, and gets its standard streams in place of `streams`.
  Result<pid_t> Restore(const std::vector<std::string>& streams) const;

 private:
  explicit Images(std::filesystem::path folder) : folder_(std::move(folder)) {}
  pid_t StartCriu(const std::string& action, const std::vector<std::string>& flags) const;
  Failure FailureOf(const std::string& action) const;

  std::filesystem::path folder_;
  pid_t dumper_ = -1;
  os::UniqueFd hook_;
};

// CRIU runs this program at each step of a dump. None if that is not why it runs.
std::optional<int> RunAsCriuHook();

}  // namespace freeflow::cli
