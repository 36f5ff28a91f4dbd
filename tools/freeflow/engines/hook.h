// `freeflow oci-hook`: what an OCI runtime calls at `createRuntime` and at `poststop`.
#pragma once

#include <optional>
#include <string>

#include "core/types/result.h"

namespace freeflow::cli {

struct HookOptions {
  // For a container to which the CNI plugin has given no NIC: it joins this tenant, with the
  // addresses that it has. Without one it is left alone, unless a NIC is required.
  std::optional<std::string> tenant;
  bool required = false;
  std::optional<std::string> folder;
  // On Kubernetes, the node's agent makes the NIC, and this tells it for which pod.
  std::optional<std::string> pod;
};

// Reads the container's state from the standard input.
Result<int> RunHook(const HookOptions& options);

}  // namespace freeflow::cli
