#include "tools/freeflow/vm/link/port.h"

#include <cstdlib>
#include <fstream>

namespace freeflow::vm {

std::optional<std::filesystem::path> FindPort() {
  std::error_code ignored;
  for (const auto& port : std::filesystem::directory_iterator("/sys/class/virtio-ports", ignored)) {
    std::string name;
    std::ifstream(port.path() / "name") >> name;
    if (name == kPortName) return "/dev" / port.path().filename();
  }
  return std::nullopt;
}

bool IsGuest() {
  const char* own_router = std::getenv("FREEFLOW_DIR");
  return (own_router == nullptr || own_router[0] == '\0') && FindPort();
}

}  // namespace freeflow::vm
