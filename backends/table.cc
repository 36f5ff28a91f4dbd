#include "backends/table.h"

#include "backends/mlx5/mlx5.h"
#include "backends/rxe/rxe.h"
#include "backends/soft/backend.h"

namespace freeflow::backend {

constexpr std::array kBackends = {&soft::kBackend, &rxe::kBackend, &mlx5::kBackend};

Result<NicName> NicName::Parse(const std::string& text) {
  const size_t colon = text.find(':');
  const std::string selector = colon == std::string::npos ? "" : text.substr(colon + 1);
  std::string choices;
  for (const Backend* backend : kBackends) {
    if (backend->name == text.substr(0, colon) && backend->accepts(selector))
      return NicName{backend, selector};
    choices.append(choices.empty()               ? ""
                   : backend == kBackends.back() ? " or "
                                                 : ", ")
        .append(backend->usage);
  }
  return Failure{"no NIC is named " + text + "; use --nic " + choices};
}

}  // namespace freeflow::backend
