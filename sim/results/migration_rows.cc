#include "sim/results/migration_rows.h"

#include "sim/results/statistics.h"

namespace freeflow::sim {

Json RowOf(const Scenario& scenario, const MigrationRecord& record) {
  const auto between = [](Picos begin, Picos end) {
    return begin == kNoTime || end == kNoTime ? Json() : Json(Microseconds(end - begin));
  };
  const auto host = [](std::optional<Node> node) { return node ? Json(*node) : Json(); };
  const Picos copy = record.copied == kNoTime ? Picos{} : record.copied - record.handed_over;
  const bool thawed = record.thawed != kNoTime;
  constexpr std::array kOutcomes = {"waiting", "running", "moved", "called_off", "needless"};
  return {{"container", scenario.LabelOf(record.container)},
          {"from", host(record.from)},
          {"to", host(record.to)},
          {"outcome", kOutcomes.at(Raw(record.outcome))},
          {"qps", record.qps},
          {"rounds", record.rounds},
          {"copied_bytes", record.copied_bytes},
          {"final_bytes", record.final_bytes},
          {"checkpoint_bytes", record.checkpoint_bytes},
          {"start_us", between({}, record.start)},
          {"total_us", between(record.start, record.end)},
          {"blackout_us", between(record.frozen, record.thawed)},
          {"freeflow_us", thawed ? between(record.frozen + copy, record.thawed) : Json()},
          {"copy_us", thawed ? between({}, copy) : Json()},
          {"rejoin_us", between(record.thawed, record.first_payload)},
          {"why", record.why}};
}

}  // namespace freeflow::sim
