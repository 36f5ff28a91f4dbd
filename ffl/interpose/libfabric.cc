// Gives libfabric other defaults. It reads its settings with getenv(), so the program's own stay,
// and its children inherit nothing.
#include <fcntl.h>
#include <link.h>
#include <net/if.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>

#include "ffl/runtime/container.h"

namespace freeflow::ffl {
namespace {

// With no interface named, libfabric also offers each GID as an AF_IB address, which MPICH may pick
// and RDMA-CM here does not take.
char* InterfaceOfNic() {
  static constinit std::array<char, IF_NAMESIZE + 1> name{};
  for (uint32_t rail = 0; rail < kMaxRails && name[0] == '\0'; ++rail) {
    const std::string path = std::string(ContainerFolder()) + "/sys/class/infiniband/" +
                             abi::DeviceName(RailId{rail}) + "/ports/1/gid_attrs/ndevs/0";
    const int64_t file = Syscall(SYS_open, path.c_str(), O_RDONLY | O_CLOEXEC);
    Syscall(SYS_read, file, name.data(), IF_NAMESIZE);
    Syscall(SYS_close, file);
  }
  name[std::strcspn(name.data(), "\n")] = '\0';
  return name[0] != '\0' ? name.data() : nullptr;
}

// UCX's hook on sbrk() hides from libfabric's that the heap has shrunk. Its cache then keeps
// regions of pages that have gone, and transfers carry the wrong bytes.
bool HasHooksOfUcx() {
  const auto is_ucm = [](dl_phdr_info* library, size_t /*size*/, void* /*unused*/) {
    return static_cast<int>(std::strstr(library->dlpi_name, "/libucm") != nullptr);
  };
  return dl_iterate_phdr(is_ucm, nullptr) != 0;
}

char* DefaultOf(std::string_view name) {
  static constinit std::array<char, 2> zero = {'0'};
  if (!name.starts_with("FI_") || !InContainer()) return nullptr;
  if (name == "FI_VERBS_IFACE") return InterfaceOfNic();
  return name == "FI_MR_CACHE_MAX_COUNT" && HasHooksOfUcx() ? zero.data() : nullptr;
}

}  // namespace
}  // namespace freeflow::ffl

// Allocators call it while they start, when dlsym() could not find libc's.
extern "C" char* getenv(const char* name) noexcept {
  const size_t length = std::strlen(name);
  for (char** entry = environ; length != 0 && entry != nullptr && *entry != nullptr; ++entry) {
    if (std::strncmp(*entry, name, length) == 0 && (*entry)[length] == '=')
      return *entry + length + 1;
  }
  return freeflow::ffl::DefaultOf({name, length});
}
