#include "sim/scenario/fabric_reader.h"

#include <fmt/format.h>

#include <bit>

#include "backends/sim/congestion.h"
#include "sim/scenario/field_files.h"
#include "sim/scenario/topologies.h"

namespace freeflow::sim {
namespace {

constexpr uint64_t kMaxBufferBytes = uint64_t{1} << 30;
constexpr Picos kShortestInterval = std::chrono::nanoseconds(100);

void ReadTopologyFrom(Source& source, const Source::Value& name, Scenario& scenario) {
  const std::optional<Source::File> file = source.ReadNamedFile(name);
  if (!file) return;
  Result<roce::Topology> read = ReadTopologyFile({file->path, file->text}, scenario.warnings);
  if (!read) return source.Adopt(read.error());
  scenario.topology = std::move(*read);
}

struct Shape {
  enum class Kind : uint8_t { kStar, kLeafSpine, kFatTree };

  Kind kind;
  uint32_t hosts = 2;
  uint32_t leaves = 2;
  uint32_t spines = 2;
  uint32_t k = 4;
  std::optional<uint32_t> hosts_per_leaf;
  Cabling cabling;

  uint32_t PerLeaf() const {
    return hosts_per_leaf.value_or(kind == Kind::kFatTree ? k / 2 : spines);
  }

  roce::Topology Build() const {
    if (kind == Kind::kStar) return Star(hosts, cabling);
    return kind == Kind::kLeafSpine ? LeafSpine(leaves, spines, PerLeaf(), cabling)
                                    : FatTree(k, PerLeaf(), cabling);
  }
};

Source::Fields FieldsOf(Source& source, Shape& shape) {
  Source::Fields fields = {{"kind", [](const Source::Value&) {}},
                           {"rate", source.Rate(shape.cabling.host_bits)},
                           {"delay", source.Span(shape.cabling.delay, {}, kLongestLinkDelay)}};
  if (shape.kind == Shape::Kind::kStar) {
    fields.emplace_back("hosts", source.Count(shape.hosts, 1, kMaxHosts));
    return fields;
  }
  fields.insert(fields.end(), {{"fabric_rate", source.Rate(shape.cabling.fabric_bits)},
                               {"hosts_per_leaf", source.Count(shape.hosts_per_leaf, 1, 1024)}});
  if (shape.kind == Shape::Kind::kFatTree) {
    fields.emplace_back("k", source.Count(shape.k, 2, 32));
  } else {
    fields.insert(fields.end(), {{"leaves", source.Count(shape.leaves, 1, 448)},
                                 {"spines", source.Count(shape.spines, 1, 128)}});
  }
  return fields;
}

Source::Handler Dcqcn(Source& source, roce::DcqcnSettings& settings) {
  return [&](const Source::Value& value) {
    source.ReadMap(
        value, "dcqcn",
        {{"gain", source.Fraction(settings.gain, false)},
         {"cnp_interval", source.Span(settings.notice_interval)},
         {"alpha_interval", source.Span(settings.alpha_interval, kShortestInterval)},
         {"decrease_interval", source.Span(settings.decrease_interval)},
         {"increase_interval", source.Span(settings.increase_interval, kShortestInterval)},
         {"recovery_steps", source.Count(settings.recovery_steps, 0, 1000)},
         {"additive_increase", source.Rate(settings.additive_bits)},
         {"hyper_increase", source.Rate(settings.hyper_bits)}});
  };
}

Source::Handler Hpcc(Source& source, roce::HpccSettings& settings) {
  return [&](const Source::Value& value) {
    source.ReadMap(value, "hpcc",
                   {{"utilization", source.Fraction(settings.utilization, false)},
                    {"additive_increase", source.Rate(settings.additive_bits)},
                    {"additive_steps", source.Count(settings.additive_steps, 0, 1000)}});
  };
}

Source::Handler Mtu(Source& source, uint32_t& mtu) {
  return [&](const Source::Value& value) {
    // A plain number is usual here, and no one means it as MiB.
    const std::string text = source.ReadText(value).value_or("4096");
    const Result<uint64_t> bytes =
        ffo::ParseCount(text) ? ffo::ParseCount(text) : ffo::ParseSize(text);
    if (!bytes || !std::has_single_bit(*bytes) || *bytes < 256 || *bytes > 4096)
      return source.Complain(value, "the MTU is RoCE's payload: 256, 512, 1024, 2048 or 4096");
    mtu = *bytes;
  };
}

// The first that a QP can have and that is no shorter.
uint8_t TimeoutFor(Picos wanted) {
  uint8_t timeout = 1;
  while (AckTimeout(timeout) < wanted) ++timeout;
  return timeout;
}

}  // namespace

void ReadTopology(Source& source, const Source::Value& value, Scenario& scenario) {
  if (value.node.IsScalar()) return ReadTopologyFrom(source, value, scenario);
  const std::optional<Source::Value> named = Source::Peek(value, "kind");
  if (!named)
    return source.Complain(
        value, "a topology is a file's name, or has a `kind`: star, leaf-spine or fat-tree");
  const std::optional<size_t> kind = source.ReadChoice(*named, {"star", "leaf-spine", "fat-tree"});
  if (!kind) return;
  Shape shape{static_cast<Shape::Kind>(*kind)};
  source.ReadMap(value, "this topology", FieldsOf(source, shape),
                 std::array{"hosts", "leaves", "k"}.at(*kind));
  if (shape.k % 2 != 0) return source.Complain(value, "a fat tree's `k` must be even");
  scenario.topology = shape.Build();
  if (const auto hosts = std::ranges::count(scenario.topology.is_switch, false); hosts > kMaxHosts)
    source.Complain(value, fmt::format("this has {} hosts, and may have {}", hosts, kMaxHosts));
}

void ReadFabric(Source& source, const Source::Value& value, Scenario& scenario) {
  roce::Settings& fabric = scenario.fabric;
  std::optional<double> loss;
  Picos timeout = AckTimeout(scenario.ack_timeout);
  source.ReadMap(
      value, "the fabric",
      {{"mtu", Mtu(source, fabric.mtu)},
       {"payload",
        [&](const Source::Value& given) {
          fabric.carries_bytes = source.ReadChoice(given, {"sizes", "bytes"}) == 1;
        }},
       {"loss", source.Fraction(loss)},
       {"timeout", source.Span(timeout, {}, std::chrono::seconds(60))},
       {"reroute_delay", source.Span(fabric.reroute_delay)},
       {"buffer", source.Size(fabric.buffer_bytes, 16384, kMaxBufferBytes)},
       {"pfc", [&](const Source::Value& given) { fabric.pfc = source.ReadSwitch(given); }},
       {"pause_share", source.Fraction(fabric.pause_share, false)},
       {"ecn_min", source.Size(fabric.ecn_min_bytes, 0, kMaxBufferBytes)},
       {"ecn_max", source.Size(fabric.ecn_max_bytes, 0, kMaxBufferBytes)},
       {"ecn_probability", source.Fraction(fabric.ecn_probability)},
       {"congestion_control", source.Among(fabric.congestion_control, roce::Schemes())},
       {"least_rate", source.Rate(fabric.least_bits)},
       {"dcqcn", Dcqcn(source, fabric.dcqcn)},
       {"hpcc", Hpcc(source, fabric.hpcc)}});
  if (fabric.ecn_min_bytes > fabric.ecn_max_bytes)
    source.Complain(value, "ecn_min is above ecn_max; lower the one or raise the other");
  scenario.ack_timeout = TimeoutFor(timeout);
  for (roce::Link& link : scenario.topology.links) link.loss = loss.value_or(link.loss);
}

}  // namespace freeflow::sim
