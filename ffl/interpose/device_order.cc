// Lists the container's devices in the order of their rails. libibverbs keeps the order in which it
// reads their folder, and many programs take its first device, or pair devices by their index. The
// order of a file system differs from host to host.
#include <dirent.h>

#include <algorithm>
#include <functional>
#include <string_view>

#include "ffl/interpose/sysfs_path.h"
#include "ffl/runtime/diagnostics.h"
#include "ffl/runtime/next_symbol.h"

namespace freeflow::ffl {
namespace {

constinit NextSymbol<DIR*(const char*)> next_opendir("opendir");
constinit NextSymbol<dirent*(DIR*)> next_readdir("readdir");

// The thread's last opendir(), if that was of the devices' folder.
struct Listing {
  DIR* folder;
  uint32_t next_rail;
};
[[gnu::tls_model("initial-exec")]] constinit thread_local Listing listing{};

// A Python wheel's copy has a digest in its name, and is not in the global scope. So the provider
// registers with libibverbs.so.1, and the copy finds none.
void WarnOfBundledCopy(const void* caller) {
  Dl_info library{};
  if (dladdr(caller, &library) != 0 && std::strstr(library.dli_fname, "/libibverbs-") != nullptr &&
      dlsym(RTLD_DEFAULT, "ibv_get_device_list") == nullptr)
    Warn(
        "this program brings its own libibverbs, which finds no device; run it with "
        "LD_PRELOAD=libibverbs.so.1 to replace ",
        library.dli_fname);
}

// Each device's entry gets the name of the next one in order.
void Rename(dirent& entry) {
  constexpr std::string_view kPrefix = "uverbs";
  if (!std::string_view(entry.d_name).starts_with(kPrefix)) return;
  while (listing.next_rail < kMaxRails && !HasDevice(RailId{listing.next_rail}))
    ++listing.next_rail;
  // A record is padded to eight bytes, which leaves room for a name of up to twelve.
  *std::ranges::copy(std::to_string(listing.next_rail++), entry.d_name + kPrefix.size()).out = '\0';
}

}  // namespace
}  // namespace freeflow::ffl

namespace ffl = freeflow::ffl;

extern "C" {

DIR* opendir(const char* path) {
  DIR* folder = ffl::WithSysfsPath(path, std::ref(ffl::next_opendir));
  const bool lists_devices = folder != nullptr &&
                             std::string_view(path).ends_with("/class/infiniband_verbs") &&
                             ffl::InContainer();
  if (lists_devices) ffl::WarnOfBundledCopy(__builtin_return_address(0));
  ffl::listing = {lists_devices ? folder : nullptr};
  return folder;
}

dirent* readdir(DIR* folder) {
  dirent* entry = ffl::next_readdir(folder);
  if (entry != nullptr && folder == ffl::listing.folder) ffl::Rename(*entry);
  return entry;
}

// The two records are the same on x86-64.
dirent64* readdir64(DIR* folder) { return reinterpret_cast<dirent64*>(readdir(folder)); }

}  // extern "C"
