#include "sim/scenario/fabric_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "backends/sim/fabric/switch.h"
#include "sim/scenario/topology_reader.h"

namespace freeflow::sim {
namespace {

using congestion::Parameter;

constexpr uint64_t kMaxBufferBytes = uint64_t{1} << 30;
constexpr uint32_t kLeastMtu = 64;
constexpr size_t kMaxPortSettings = 4096;

// The switches, framing and settings of HPCC's simulator, as its own scripts run it.
constexpr std::string_view kHpccPreset = R"(
mtu: 1000
framing: hpcc
buffer: 32MiB
headroom_in_buffer: on
queue_weights: [4096, 16, 16, 16, 16, 16, 16, 16]
scale_pause_share: on
resume_gap: 3KiB
ack_each_packet: on
ack_priority: off
base_rtt: longest
least_rate: 1Gbit
dcqcn: {deferred_cut: on}
hpcc: {additive_increase: 40Mbit, additive_steps: 0}
)";

// A plain number is usual here, and no one means it as MiB.
Result<uint64_t> ParseBytes(std::string_view text) {
  const Result<uint64_t> count = ffo::ParseCount(text);
  return count ? count : ffo::ParseSize(text);
}

Source::Handler ValueInto(double& target, const Parameter& parameter, Source& source) {
  const auto number = [&](Source::Parser parse, double scale) {
    const auto bound = [=](double value, double most) {
      return static_cast<uint64_t>(std::clamp(std::round(value * scale), 0.0, most));
    };
    const double most = scale == 1 ? 1e13 : static_cast<double>(kLongestTime.count());
    return source.Number(
        parse, bound(parameter.least, most), bound(parameter.most, most),
        [&target, scale](uint64_t value) { target = static_cast<double>(value) / scale; });
  };
  switch (parameter.unit) {
    case Parameter::Unit::kBitsPerSecond:
      return number(ffo::ParseRate, 1);
    case Parameter::Unit::kSeconds:
      return number(ffo::ParseDuration, 1e12);
    case Parameter::Unit::kBytes:
      return number(ffo::ParseSize, 1);
    case Parameter::Unit::kFraction:
      return source.Fraction(target, parameter.least == 0);
    case Parameter::Unit::kSwitch:
      return source.Switch(target);
    default:
      return number(ffo::ParseCount, 1);
  }
}

class FabricReader {
 public:
  using Value = Source::Value;

  FabricReader(Source& source, Scenario& scenario)
      : source_(source), scenario_(scenario), fabric_(scenario.fabric) {
    for (const congestion::Scheme& scheme : congestion::Schemes())
      values_[scheme.name] = congestion::DefaultsOf(scheme);
  }

  void Read(const Value& value) {
    if (const std::optional<Value> preset = Source::Peek(value, "preset");
        preset && source_.ReadChoice(*preset, {"hpcc"}))
      source_.ReadMap({YAML::Load(std::string(kHpccPreset)), "preset", preset->line}, "the preset",
                      Fields());
    source_.ReadMap(value, "the fabric", Fields());
    Complete(value);
    if (fabric_.ecn_min_bytes > fabric_.ecn_max_bytes)
      source_.Complain(value, "ecn_min is above ecn_max; lower the one or raise the other");
    if (fabric_.headroom_in_buffer && fabric_.pfc) CheckHeadroom(value);
  }

 private:
  Source::Fields Fields() {
    Source::Fields fields = {
        {"preset", [](const Value&) {}},
        {"mtu", source_.Number(ParseBytes, kLeastMtu, roce::kMaxMtu,
                               [this](uint64_t bytes) { fabric_.mtu = bytes; })},
        {"framing", source_.Among(framing_, roce::kFramings)},
        {"payload", source_.Choice(fabric_.carries_bytes, {"sizes", "bytes"})},
        {"loss", source_.Fraction(loss_)},
        {"timeout", source_.Span(timeout_, {}, std::chrono::seconds(60))},
        {"reroute_delay", source_.Span(fabric_.reroute_delay)},
        {"buffer", source_.Size(fabric_.buffer_bytes, 16384, kMaxBufferBytes)},
        {"headroom_in_buffer", source_.Switch(fabric_.headroom_in_buffer)},
        {"queue_weights", [this](const Value& list) { ReadWeights(list); }},
        {"pfc", source_.Switch(fabric_.pfc)},
        {"pause_share", source_.Fraction(fabric_.pause_share, false)},
        {"scale_pause_share", source_.Switch(fabric_.scales_pause_share)},
        {"ports", source_.List(kMaxPortSettings, [this](const Value& item) { ReadPort(item); })},
        {"resume_gap", source_.Size(fabric_.resume_gap_bytes, 0, kMaxBufferBytes)},
        {"ecn_min", source_.Size(fabric_.ecn_min_bytes, 0, kMaxBufferBytes)},
        {"ecn_max", source_.Size(fabric_.ecn_max_bytes, 0, kMaxBufferBytes)},
        {"ecn_probability", source_.Fraction(fabric_.ecn_probability)},
        {"load_balancing",
         source_.Choice(fabric_.load_balancing, {"ecmp", "flowlet", "spray", "adaptive"})},
        {"flowlet_gap", source_.Span(fabric_.flowlet_gap)},
        {"recovery", source_.Choice(fabric_.selective_repeat, {"go-back-n", "selective-repeat"})},
        {"reorder_delay", source_.Span(fabric_.reorder_delay, {}, std::chrono::seconds(1))},
        {"ack_each_packet", source_.Switch(fabric_.acks_each_packet)},
        {"ack_priority", source_.Switch(fabric_.acks_go_first)},
        {"congestion_control", source_.Among(scheme_, congestion::Schemes())},
        {"base_rtt", source_.Choice(fabric_.uses_longest_round_trip, {"path", "longest"})},
        {"least_rate", source_.Rate(fabric_.least_bits)},
        {"tcp", [this](const Value& map) { ReadTcp(map); }}};
    for (const congestion::Scheme& scheme : congestion::Schemes()) {
      if (!scheme.parameters.empty())
        fields.emplace_back(scheme.name,
                            [this, &scheme](const Value& map) { ReadParameters(scheme, map); });
    }
    return fields;
  }

  void ReadParameters(const congestion::Scheme& scheme, const Value& map) {
    Source::Fields fields;
    for (size_t i = 0; const Parameter& parameter : scheme.parameters)
      fields.emplace_back(parameter.name, ValueInto(values_[scheme.name][i++], parameter, source_));
    source_.ReadMap(map, scheme.name, fields);
  }

  void ReadWeights(const Value& list) {
    size_t count = 0;
    source_.ReadList(list, roce::kDataLanes,
                     source_.Number(ffo::ParseCount, 1, roce::kMaxLaneWeight, [&](uint64_t weight) {
                       fabric_.lane_weights.at(count++) = weight;
                     }));
    if (count != roce::kDataLanes)
      source_.Complain(list, "`queue_weights` needs eight weights, for the priority groups 0 to 7");
  }

  void ReadPort(const Value& map) {
    std::pair<Node, Node> port;
    double share = 0;
    source_.ReadMap(
        map, "a port",
        {{"port",
          [&](const Value& name) { port = ReadSwitchPort(source_, name, scenario_.topology); }},
         {"pause_share", source_.Fraction(share, false)}},
        "port");
    if (share == 0) source_.Complain(map, "a port needs its `pause_share`");
    fabric_.port_pause_shares[port] = share;
  }

  void ReadTcp(const Value& map) {
    roce::TcpSettings& tcp = scenario_.tcp;
    source_.ReadMap(
        map, "tcp",
        {{"congestion_control", source_.Among(tcp.congestion_control, roce::kTcpVariants)},
         {"mss", source_.Number(ParseBytes, 536, roce::kMaxMtu - roce::kTcpIpHeaderBytes,
                                [&](uint64_t bytes) { tcp.mss = bytes; })},
         {"buffer", source_.Size(tcp.buffer_bytes, 65536, uint64_t{256} << 20)},
         {"min_rto",
          source_.Span(tcp.min_rto, std::chrono::microseconds(10), std::chrono::seconds(1))}});
  }

  // Fills in the defaults that follow from other keys.
  void Complete(const Value& value) {
    const auto lacks = [&](const char* key) { return !Source::Peek(value, key); };
    fabric_.framing = *std::ranges::find(roce::kFramings, framing_, &roce::Framing::name);
    fabric_.scheme = &congestion::SchemeNamed(scheme_);
    fabric_.scheme_values = values_[scheme_];
    if (scheme_ == "dctcp" && lacks("ecn_min") && lacks("ecn_max"))
      fabric_.ecn_min_bytes = fabric_.ecn_max_bytes = 300'000;
    if (lacks("recovery"))
      fabric_.selective_repeat = fabric_.load_balancing >= roce::LoadBalancing::kSpray;
    if (lacks("reorder_delay") && fabric_.load_balancing != roce::LoadBalancing::kEcmp)
      fabric_.reorder_delay = std::chrono::microseconds(100);
    // The first that a QP can have and that is no shorter.
    for (scenario_.ack_timeout = 1; AckTimeout(scenario_.ack_timeout) < timeout_;)
      ++scenario_.ack_timeout;
    for (roce::Link& link : scenario_.topology.links) link.loss = loss_.value_or(link.loss);
  }

  void CheckHeadroom(const Value& value) {
    const roce::Topology& topology = scenario_.topology;
    std::vector<uint64_t> headroom(topology.is_switch.size());
    for (const roce::Link& link : topology.links) {
      for (const Node node : {link.a, link.b})
        headroom[node] += topology.is_switch[node] ? roce::HeadroomFor(link) : 0;
    }
    const auto most = std::ranges::max_element(headroom);
    if (most != headroom.end() && *most >= fabric_.buffer_bytes)
      source_.Complain(value,
                       fmt::format("switch {} needs {} bytes of its buffer as PFC headroom; make "
                                   "`buffer` larger, or set `headroom_in_buffer: off`",
                                   most - headroom.begin(), *most));
  }

  Source& source_;
  Scenario& scenario_;
  roce::Settings& fabric_;
  std::string_view framing_ = fabric_.framing.name;
  std::string_view scheme_ = fabric_.scheme->name;
  std::map<std::string_view, std::vector<double>> values_;  // of each scheme's parameters
  std::optional<double> loss_;
  Picos timeout_ = AckTimeout(scenario_.ack_timeout);
};

}  // namespace

void ReadFabric(Source& source, const Source::Value& value, Scenario& scenario) {
  FabricReader(source, scenario).Read(value);
}

}  // namespace freeflow::sim
