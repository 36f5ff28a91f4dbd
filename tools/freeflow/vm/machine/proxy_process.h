// The proxy reads what the guest sends, so it has a process of its own, with no privilege and none
// of the supervisor's descriptors.
#pragma once

#include "tools/freeflow/vm/proxy/proxy.h"

namespace freeflow::vm {

class ProxyProcess {
 public:
  // `setting.folder` is relative to `base`, whose parents the proxy's user may not be able to
  // enter. The process ends with the result.
  static Result<ProxyProcess> Start(const std::filesystem::path& base, Proxy::Setting setting,
                                    os::UniqueFd guest);

  // Ends all the guest's contexts, and waits until the router has let go of the guest's memory.
  Result<> Release() const;
  // Between calls, it is readable only if the process has died.
  int descriptor() const { return control_.get(); }
  static Failure HasDied();

 private:
  explicit ProxyProcess(os::UniqueFd control) : control_(std::move(control)) {}

  os::UniqueFd control_;
};

}  // namespace freeflow::vm
