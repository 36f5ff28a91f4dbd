#include "ffo/daemon/host_names.h"

#include <spdlog/spdlog.h>
#include <sys/stat.h>

#include <thread>

#include "ffo/base/names/address_text.h"
#include "ffo/base/os/new_file.h"
#include "ffo/base/os/read_file.h"
#include "ffo/base/os/system_failure.h"
#include "ffo/daemon/keys.h"

namespace freeflow::ffo {
namespace {

// A container that has migrated reads this host's file for a moment longer.
constexpr std::chrono::minutes kTimeToKeepNames{1};
constexpr size_t kMaxHostsFileBytes = size_t{1} << 20;

std::map<std::string, std::string> LinesByTenant(const ClusterState& cluster) {
  std::map<std::string, std::string> lines;
  for (const std::string& key : cluster.own_keys) {
    if (!key.starts_with(keys::kContainers)) continue;
    const auto own = Decoded<records::Container>(cluster.At(key).value);
    if (own.own_network()) lines[own.tenant()];
  }
  for (auto& [tenant, text] : lines) {
    for (const auto& [key, stored] : cluster.Under(keys::OfContainer(tenant, ""))) {
      const auto container = Decoded<records::Container>(stored.value);
      const Addresses addresses = AddressesOf(container);
      for (const std::optional<Gid>& address : {addresses.ipv4, addresses.ipv6}) {
        if (address && !IsLoopback(*address) &&
            strcasecmp(container.name().c_str(), "localhost") != 0)
          text += fmt::format("{} {}\n", FormatAddress(*address), container.name());
      }
    }
  }
  return lines;
}

}  // namespace

void HostNames::Refresh() {
  const std::scoped_lock writing(mutex_);
  std::map<std::string, std::string> lines;
  {
    const View::Lock lock(view_);
    if (std::exchange(written_at_, lock.cluster.revision) == lock.cluster.revision) return;
    lines = LinesByTenant(lock.cluster);
  }
  const auto now = View::Clock::now();
  for (auto& [tenant, text] : lines) {
    text += os::ReadFile("/etc/hosts", kMaxHostsFileBytes).value_or("127.0.0.1 localhost\n");
    const size_t hash = std::hash<std::string>()(text);
    if (std::exchange(files_[tenant], {hash, now}).hash == hash) continue;
    // No tenant's name starts with a dot.
    const std::filesystem::path draft = folder_ / ".draft";
    if (mkdir(folder_.c_str(), 0711) == 0) chmod(folder_.c_str(), 0711);
    if (os::WriteNewFile(draft, text, 0644) && chmod(draft.c_str(), 0644) == 0 &&
        rename(draft.c_str(), (folder_ / tenant).c_str()) == 0)
      continue;
    spdlog::warn("{}", os::SystemFailure("cannot write in " + folder_.string()).message);
    files_[tenant].hash = 0;
  }
  std::erase_if(files_, [&](const auto& file) {
    return now > file.second.needed_at + kTimeToKeepNames &&
           unlink((folder_ / file.first).c_str()) == 0;
  });
}

// However large the tenants are, this takes at most a tenth of a core.
void HostNames::Follow() {
  for (Revision seen = 0;;) {
    {
      View::Lock lock(view_);
      lock.Await(std::chrono::hours(1), [&] { return lock.cluster.revision != seen; });
      seen = lock.cluster.revision;
    }
    const auto began = View::Clock::now();
    Refresh();
    std::this_thread::sleep_for(9 * (View::Clock::now() - began));
  }
}

}  // namespace freeflow::ffo
