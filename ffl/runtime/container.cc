#include "ffl/runtime/container.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace freeflow::ffl {
namespace {

// A copy, since programs clear their environment, and some write their titles over it.
constinit std::array<char, PATH_MAX> inherited{};

// The library is in set-user-ID programs too, whose callers must not choose their files.
const char* NamedFolder() { return secure_getenv(abi::kContainerFolderVariable); }

[[gnu::constructor]] void KeepSetting() {
  if (const char* folder = NamedFolder(); folder != nullptr && folder[0] != '\0')
    std::snprintf(inherited.data(), inherited.size(), "%s=%s", abi::kContainerFolderVariable,
                  folder);
}

}  // namespace

const char* InheritedSetting() { return inherited[0] != '\0' ? inherited.data() : nullptr; }

const char* MountedFolder() {
  constexpr uint8_t kUnknown = UINT8_MAX;
  static constinit std::atomic<uint8_t> place = kUnknown;
  const auto& folders = abi::kMountedFolders;
  if (place == kUnknown) {
    uint8_t i = 0;
    while (i < folders.size() && Syscall(SYS_access, folders[i], F_OK) != 0) ++i;
    place = i;
  }
  return place < folders.size() ? folders[place] : nullptr;
}

const char* ContainerFolder() {
  if (const char* named = NamedFolder()) return named[0] != '\0' ? named : nullptr;
  if (const char* setting = InheritedSetting()) return std::strchr(setting, '=') + 1;
  return MountedFolder();
}

}  // namespace freeflow::ffl
