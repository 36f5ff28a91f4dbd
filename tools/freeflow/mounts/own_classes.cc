#include "tools/freeflow/mounts/own_classes.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "core/abi/control.h"
#include "ffo/base/names/names.h"
#include "ffo/base/os/system_failure.h"
#include "tools/freeflow/mounts/mount_calls.h"

namespace freeflow::cli {
namespace {

namespace fs = std::filesystem;

// In the tmpfs, for what is no class.
constexpr std::string_view kOwnFolder = ".freeflow";
static_assert(std::string_view(abi::kMountedFolders.back()) == "/sys/class/.freeflow/nic");

std::string OwnFile(const fs::path& path, std::string_view ending = "") {
  return fmt::format("{}/{}{}", kOwnFolder, path.filename().native(), ending);
}

// Whatever the umask is.
bool MakeFolder(const os::UniqueFd& parent, const std::string& name) {
  return mkdirat(parent.get(), name.c_str(), 0755) == 0 &&
         fchmodat(parent.get(), name.c_str(), 0755, 0) == 0;
}

bool MakeLink(const os::UniqueFd& parent, const std::string& name, const fs::path& target) {
  return symlinkat(target.c_str(), parent.get(), name.c_str()) == 0;
}

Result<> MountOwnFile(const os::UniqueFd& scratch, const os::UniqueFd& root, const fs::path& path) {
  if (MountOn(CopyMount(scratch, OwnFile(path)), OpenInRoot(root, path, O_PATH | O_NOFOLLOW)))
    return {};
  return os::SystemFailure("cannot mount " + path.string());
}

}  // namespace

Result<OwnClasses> OwnClasses::Mount(const os::UniqueFd& root, const fs::path& folder) {
  const os::UniqueFd classes = OpenInRoot(root, "sys/class", O_PATH | O_DIRECTORY);
  os::UniqueFd scratch = classes ? NewScratchMount() : os::UniqueFd();
  bool works = scratch && MakeFolder(scratch, std::string(kOwnFolder)) &&
               MakeLink(scratch, OwnFile("nic"), folder);
  for (const char* name : {"infiniband", "infiniband_verbs"})
    works = works && MakeLink(scratch, name, folder / abi::kSysfsName / "class" / name);
  // All are copied first, so that a failure leaves /sys/class as it was.
  std::vector<std::pair<std::string, os::UniqueFd>> copies;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(PathOf(classes), ignored)) {
    const std::string name = entry.path().filename();
    if (!works || name.starts_with("infiniband") || name == kOwnFolder) continue;
    works = copies.emplace_back(name, CopyMount(classes, name)).second && MakeFolder(scratch, name);
  }
  works = works && MountOn(scratch, classes);
  for (const auto& [name, copy] : copies)
    works = works && MountOn(copy, OpenInRoot(scratch, name, O_PATH));
  if (!works) return os::SystemFailure("cannot mount /sys/class");
  return OwnClasses(std::move(scratch));
}

Result<> OwnClasses::CoverWithText(const os::UniqueFd& root, const fs::path& path,
                                   const std::string& text) const {
  const os::UniqueFd file(
      openat(scratch_.get(), OwnFile(path).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0444));
  if (file.get() < 0 || write(file.get(), text.data(), text.size()) != std::ssize(text) ||
      fchmod(file.get(), 0444) != 0)
    return os::SystemFailure("cannot write " + path.string());
  return MountOwnFile(scratch_, root, path);
}

// A link that is mounted cannot be replaced, so it leads to one that can.
Result<> OwnClasses::CoverWithLink(const os::UniqueFd& root, const fs::path& path,
                                   const fs::path& target) const {
  RETURN_IF_ERROR(Redirect(path, target));
  if (!MakeLink(scratch_, OwnFile(path), "/sys/class/" + OwnFile(path, ".now")))
    return os::SystemFailure("cannot make a link for " + path.string());
  return MountOwnFile(scratch_, root, path);
}

Result<> OwnClasses::Redirect(const fs::path& path, const fs::path& target) const {
  const std::string next = OwnFile(path, ".next");
  if (MakeLink(scratch_, next, target) &&
      renameat(scratch_.get(), next.c_str(), scratch_.get(), OwnFile(path, ".now").c_str()) == 0)
    return {};
  return os::SystemFailure("cannot make a link for " + path.string());
}

Result<> OwnClasses::CoverBootId(const os::UniqueFd& root, std::string_view seed) const {
  std::string id = ffo::PublicIdOf(fmt::format("boot of {}", seed)).substr(0, 32);
  for (const size_t at : {20, 16, 12, 8}) id.insert(at, "-");
  return CoverWithText(root, "/proc/sys/kernel/random/boot_id", id + '\n');
}

Result<> OwnClasses::MakeReadOnly() const {
  mount_attr read_only{.attr_set = MOUNT_ATTR_RDONLY};
  if (mount_setattr(scratch_.get(), "", AT_EMPTY_PATH, &read_only, sizeof read_only) == 0)
    return {};
  return os::SystemFailure("cannot make /sys/class read-only");
}

}  // namespace freeflow::cli
