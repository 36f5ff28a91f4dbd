#include "ffl/router/refusals.h"

#include "ffl/router/router_link.h"
#include "ffl/runtime/container.h"

namespace freeflow::ffl {

void ReportRefusal(abi::Verb verb, int error) {
  // librdmacm binds to AF_IB to learn whether there is such a family.
  if (error == EAGAIN || error == EINTR || error == EAFNOSUPPORT || !InContainer()) return;
  abi::ReportRefusal report{verb, error, {}};
  LastCause().copy(report.cause.data(), report.cause.size() - 1);
  RouterLink link;
  if (link.Connect(ContainerFolder(), abi::kSocketName) == 0) link.CallQuietly(report, {});
}

}  // namespace freeflow::ffl
