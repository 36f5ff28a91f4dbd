#include "backends/sim/congestion.h"

#include <array>

#include "backends/sim/dcqcn.h"
#include "backends/sim/hpcc.h"

namespace freeflow::roce {
namespace {

template <typename Control>
std::unique_ptr<CongestionControl> Make(const Settings& settings,
                                        const CongestionControl::Path& path) {
  return std::make_unique<Control>(settings, path);
}

constexpr std::array kSchemes = {
    Scheme{"dcqcn", Make<Dcqcn>},
    Scheme{"hpcc", Make<Hpcc>, Hpcc::kRecordBytes},
    Scheme{"pfc-only",
           [](const Settings&, const CongestionControl::Path&) {
             return std::make_unique<CongestionControl>();
           }},
};

}  // namespace

std::span<const Scheme> Schemes() { return kSchemes; }

}  // namespace freeflow::roce
