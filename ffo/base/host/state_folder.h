// What a host keeps across a reboot: its SQLite file, and the marks that keep it from ever running
// without a policy or a cluster that it has had.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "ffo/base/host/host_folder.h"

namespace freeflow::admin {

class StateFolder {
 public:
  enum class Store : uint8_t { kOwn, kCluster };

  // The host's folder itself, unless that is a default one, which a reboot empties.
  explicit StateFolder(const HostFolder& host);

  // Makes the folder if need be, and checks that it can be written to.
  Result<> Prepare() const;
  std::filesystem::path database() const { return path_ / "state.db"; }

  // `flags` are those that it joins with.
  Result<> MarkAsMember(const std::string& flags) const;
  // Those flags, if it is a member.
  std::optional<std::string> Membership() const;
  void LeaveCluster() const;

  Result<> MarkPolicyIn(Store store) const;
  bool HasHadPolicyIn(Store store) const;

 private:
  std::filesystem::path PolicyMark(Store store) const;

  std::filesystem::path host_;
  std::filesystem::path path_;
};

}  // namespace freeflow::admin
