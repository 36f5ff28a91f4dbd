#include "tools/freeflow/engines/mounts.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "core/abi/control.h"
#include "core/abi/segments.h"
#include "ffo/base/os/packet_socket.h"
#include "ffo/base/os/system_failure.h"
#include "tools/freeflow/host/claim.h"
#include "tools/freeflow/host/installation.h"
#include "tools/freeflow/host/process.h"
#include "tools/freeflow/mounts/own_classes.h"

namespace freeflow::cli {
namespace {

constexpr const char* kPreloadList = "ld.so.preload";
constexpr const char* kLibraryName = "libffl.so";
constexpr size_t kMaxPreloadListBytes = size_t{16} * 1024;

// A detached, read-only copy of a mount, through which nothing propagates.
os::UniqueFd CloneMount(int folder, const char* path, uint64_t more_attributes) {
  os::UniqueFd tree(open_tree(folder, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH));
  mount_attr attributes{
      .attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | more_attributes,
      .propagation = MS_PRIVATE};
  if (tree && mount_setattr(tree.get(), "", AT_EMPTY_PATH, &attributes, sizeof attributes) != 0)
    tree.Close();
  return tree;
}

// Makes it if need be, as the parent's owner: in a user namespace, root has no id. It follows no
// link at the end, so an image cannot choose what is covered.
os::UniqueFd MountPoint(const os::UniqueFd& parent, const std::string& name, mode_t type) {
  if (parent.get() < 0) return {};
  const AsFolderOwner owner(PathOf(parent));
  type == S_IFDIR ? mkdirat(parent.get(), name.c_str(), 0755)
                  : mknodat(parent.get(), name.c_str(), S_IFREG | 0644, 0);
  const int error = errno;
  os::UniqueFd point(openat(parent.get(), name.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
  if (!point) errno = error;
  return point;
}

Result<> MountAll(const Image& image, const Image::Survey& survey, const os::UniqueFd& library,
                  const os::UniqueFd& folder, const std::filesystem::path& inside,
                  os::UniqueFd& segments) {
  const std::filesystem::path home = inside.parent_path();
  const os::UniqueFd scratch = NewScratchMount();
  if (!MountOn(scratch, MountPoint(image.Open(home.parent_path(), O_PATH | O_DIRECTORY),
                                   home.filename(), S_IFDIR)) ||
      !MountOn(library, MountPoint(scratch, kLibraryName, S_IFREG)) ||
      !MountOn(folder, MountPoint(scratch, inside.filename(), S_IFDIR)))
    return os::SystemFailure("cannot mount " + home.string() + " in the container");
  // The library looks beside itself first, and the loader takes a link to libc for libc itself.
  for (const std::string& name : survey.merged_libraries) {
    const AsFolderOwner owner(PathOf(scratch));
    if (symlinkat(survey.libc.c_str(), scratch.get(), name.c_str()) != 0)
      return os::SystemFailure("cannot make " + (home / name).string() + " in the container");
  }
  Result<os::UniqueFd> listener =
      os::Listen(std::filesystem::path(PathOf(scratch)) / abi::kSegmentSocketName, 0666);
  if (!listener) return listener.error();
  segments = std::move(*listener);

  const std::string list =
      (home / kLibraryName).string() + '\n' +
      image.Read(std::string("etc/") + kPreloadList, kMaxPreloadListBytes).value_or("");
  os::UniqueFd file(openat(scratch.get(), kPreloadList, O_WRONLY | O_CREAT | O_CLOEXEC, 0644));
  const bool written = file && WriteAll(file.get(), list);
  file.Close();
  os::UniqueFd etc = image.Open("etc", O_PATH | O_DIRECTORY);
  if (!etc) etc = MountPoint(image.Open(".", O_PATH | O_DIRECTORY), "etc", S_IFDIR);
  mount_attr read_only{.attr_set = MOUNT_ATTR_RDONLY};
  if (written &&
      MountOn(CloneMount(scratch.get(), kPreloadList, 0), MountPoint(etc, kPreloadList, S_IFREG)) &&
      mount_setattr(scratch.get(), "", AT_EMPTY_PATH, &read_only, sizeof read_only) == 0)
    return {};
  return Failure{os::SystemFailure("cannot mount /etc/ld.so.preload in the container").message +
                 "; put an empty file of that name in its image"};
}

// For the programs that the library is not in, or that name their files in other ways. A container
// that lacks /sys or /proc has none of those.
Result<> ShowDevices(const Image& image, const MountRequest& request,
                     const std::filesystem::path& inside) {
  if (const os::UniqueFd dev = image.Open("dev", O_PATH | O_DIRECTORY);
      dev && !request.dev_is_a_volume) {
    const AsFolderOwner owner(PathOf(dev));
    // The engine may have put the host's devices there.
    if (symlinkat((inside / abi::kDeviceFilesName).c_str(), dev.get(), "infiniband") != 0 &&
        errno != EEXIST)
      return os::SystemFailure("cannot make /dev/infiniband in the container");
  }
  if (request.kernel_has_volumes || !image.Open("sys/class/net", O_PATH)) return {};
  const Result<OwnClasses> classes = OwnClasses::Mount(image.root(), inside);
  if (!classes) return classes.error();
  if (image.Open("proc/sys/kernel/random", O_PATH))
    RETURN_IF_ERROR(classes->CoverBootId(image.root(), request.folder.filename().native()));
  return classes->MakeReadOnly();
}

// The router's user owns the way there, and must not get root to mount something else.
os::UniqueFd OpenOwnFolder(const std::filesystem::path& path) {
  const AsFolderOwner owner(path.parent_path().parent_path());
  const os::UniqueFd parent(
      open(path.parent_path().c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (parent.get() < 0) return {};
  return os::UniqueFd(
      openat(parent.get(), path.filename().c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
}

}  // namespace

Result<Image::Survey> MountNic(const MountRequest& mount_request, os::UniqueFd& segments) {
  umask(022);
  const Installation installed = Installation::OfThisProgram();
  const os::UniqueFd library = CloneMount(AT_FDCWD, installed.library.c_str(), 0);
  if (!library) return os::SystemFailure("cannot mount " + installed.library.string());
  const os::UniqueFd source = OpenOwnFolder(mount_request.folder);
  const os::UniqueFd folder =
      source ? CloneMount(source.get(), "", MOUNT_ATTR_NOEXEC) : os::UniqueFd();
  if (!folder) return os::SystemFailure("cannot mount " + mount_request.folder.string());

  const std::string theirs = "/proc/" + std::to_string(mount_request.process) + "/ns/mnt";
  const os::UniqueFd home(open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC));
  const os::UniqueFd root(open("/", O_PATH | O_DIRECTORY | O_CLOEXEC));
  const os::UniqueFd there(open(theirs.c_str(), O_RDONLY | O_CLOEXEC));
  std::error_code ignored;
  if (std::filesystem::equivalent(theirs, "/proc/self/ns/mnt", ignored))
    return Failure{"the container needs a mount namespace of its own"};
  if (!home || root.get() < 0 || !there || setns(there.get(), CLONE_NEWNS) != 0)
    return os::SystemFailure("cannot enter the container's mount namespace");

  const Result<Image> image = Image::At(mount_request.root);
  Image::Survey survey = image ? image->Inspect() : Image::Survey();
  Result<> mounted = image ? Result<>() : image.error();
  const char* inside = abi::kMountedFolders.at(mount_request.dev_is_a_volume ? 1 : 0);
  if (image && survey.can_load_library && !image->Open(inside, O_PATH)) {
    mounted = MountAll(*image, survey, library, folder, inside, segments);
    if (mounted) mounted = ShowDevices(*image, mount_request, inside);
  }
  if (setns(home.get(), CLONE_NEWNS) != 0 || fchdir(root.get()) != 0 || chroot(".") != 0)
    return os::SystemFailure("cannot leave the container's mount namespace");
  RETURN_IF_ERROR(mounted);
  return survey;
}

}  // namespace freeflow::cli
