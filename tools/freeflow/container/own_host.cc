#include "tools/freeflow/container/own_host.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>

#include <iostream>

#include "ffo/base/os/read_file.h"
#include "ffo/base/os/system_failure.h"
#include "tools/freeflow/host/installation.h"
#include "tools/freeflow/mounts/mount_calls.h"

namespace freeflow::cli {
namespace {

constexpr const char* kHostsFile = "/etc/hosts";
constexpr const char* kPreloadFile = "/etc/ld.so.preload";
constexpr size_t kMaxPreloadFileBytes = size_t{16} * 1024;

void WarnUnless(const Result<>& step) {
  if (!step)
    std::cerr << "freeflow: warning: the container may look like its host, since FreeFlow "
              << step.error().message << '\n';
}

std::filesystem::path NamesOf(const Enrolment& enrolment) {
  return enrolment.host().host_names() / enrolment.record().tenant();
}

// A sysfs shows the interfaces of the network namespace in which it was made. Before Linux 6.15
// only an attached mount can be copied, so it stays for a moment in the place of one of its parts.
Result<> MountInterfaces(const os::UniqueFd& root) {
  constexpr std::array kFolders = {"sys/class/net", "sys/devices/virtual/net"};
  const auto point = [&](const char* folder) { return OpenInRoot(root, folder, O_PATH); };
  const os::UniqueFd sysfs = NewSysfsMount();
  if (!MountOn(sysfs, point(kFolders[0]))) return os::SystemFailure("cannot mount sysfs");
  const std::array copies = {CopyMount(sysfs, "class/net"),
                             CopyMount(sysfs, "devices/virtual/net")};
  if (umount2(PathOf(sysfs).c_str(), MNT_DETACH) == 0 && MountOn(copies[0], point(kFolders[0])) &&
      MountOn(copies[1], point(kFolders[1])))
    return {};
  return os::SystemFailure("cannot mount /sys/class/net");
}

}  // namespace

void OwnHost::Enter(const Enrolment& enrolment, const std::filesystem::path& home) {
  WarnUnless(Mount(enrolment, home));
}

Result<> OwnHost::Mount(const Enrolment& enrolment, const std::filesystem::path& home) {
  if (unshare(CLONE_NEWNS | CLONE_NEWUTS) != 0 ||
      mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) != 0)
    return os::SystemFailure("cannot make a mount namespace");
  const os::UniqueFd root(open("/", O_PATH | O_CLOEXEC));
  WarnUnless(MountInterfaces(root));
  Result<OwnClasses> classes = OwnClasses::Mount(root, home);
  if (!classes) return classes.error();
  classes_ = std::move(*classes);
  WarnUnless(classes_->CoverBootId(root, enrolment.record().id()));
  // Only this file gets the library into a set-user-ID program, and a mount cannot add a file.
  if (const Result<std::string> others = os::ReadFile(kPreloadFile, kMaxPreloadFileBytes))
    WarnUnless(classes_->CoverWithText(
        root, kPreloadFile, Installation::OfThisProgram().library.string() + '\n' + *others));

  // A name that it cannot resolve would be worse than the host's.
  RETURN_IF_ERROR(classes_->CoverWithLink(root, kHostsFile, NamesOf(enrolment)));
  const std::string& name = enrolment.record().name();
  if (sethostname(name.data(), name.size()) != 0)
    return os::SystemFailure("cannot set the host name");
  if (access("/etc/hostname", F_OK) != 0) return {};
  return classes_->CoverWithText(root, "/etc/hostname", name + '\n');
}

void OwnHost::Follow(const Enrolment& enrolment) const {
  if (classes_) WarnUnless(classes_->Redirect(kHostsFile, NamesOf(enrolment)));
}

}  // namespace freeflow::cli
