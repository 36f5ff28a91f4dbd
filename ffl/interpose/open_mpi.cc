#include "ffl/interpose/open_mpi.h"

#include <dlfcn.h>
#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <string>
#include <string_view>

#include "ffl/runtime/container.h"
#include "ffl/runtime/memory_file.h"

namespace freeflow::ffl {
namespace {

constexpr std::string_view kDefaults = "opal_common_ucx_tls = any\nopal_common_ucx_devices = any\n";

// `pml = ^ucx` goes, and `osc = ^ucx,pt2pt` becomes `osc=^pt2pt`.
std::string WithUcxAllowed(std::string_view line) {
  std::string bare(line);
  std::erase_if(bare,
                [](char letter) { return letter == ' ' || letter == '\t' || letter == '\r'; });
  if (!bare.starts_with("pml=^") && !bare.starts_with("osc=^")) return std::string(line);
  constexpr size_t kList = std::string_view("pml=^").size();
  std::string list = ',' + bare.substr(kList) + ',';
  if (const size_t at = list.find(",ucx,"); at != std::string::npos)
    list.erase(at, std::strlen(",ucx"));
  return list == "," ? "" : bare.substr(0, kList) + list.substr(1, list.size() - 2);
}

}  // namespace

FILE* OpenParametersOfOpenMpi(const char* path, const void* caller) {
  Dl_info library{};
  if (path == nullptr || !std::string_view(path).ends_with("/openmpi-mca-params.conf") ||
      !InContainer() || dladdr(caller, &library) == 0 ||
      std::strstr(library.dli_fname, "/libopen-pal") == nullptr)
    return nullptr;
  std::string stock;
  const int64_t file = Syscall(SYS_open, path, O_RDONLY | O_CLOEXEC);
  std::array<char, 1024> part{};
  for (int64_t size = 0; (size = Syscall(SYS_read, file, part.data(), part.size())) > 0;)
    stock.append(part.data(), size);
  Syscall(SYS_close, file);

  std::string text(kDefaults);
  for (std::string_view rest = stock; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    text += WithUcxAllowed(line) + '\n';
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
  }
  const int copy = CreateMemoryFile("openmpi-mca-params.conf", 0);
  if (copy < 0) return nullptr;
  Syscall(SYS_pwrite64, copy, text.data(), text.size(), 0);
  return fdopen(copy, "r");
}

}  // namespace freeflow::ffl
