#include "sim/results/tables.h"

#include <fnmatch.h>

#include <bit>
#include <map>
#include <numeric>

#include "sim/results/migration_rows.h"
#include "sim/results/statistics.h"
#include "sim/results/text_file.h"

namespace freeflow::sim {
namespace {

struct Results {
  const Scenario& scenario;
  const Observations& seen;
  const std::vector<Completion>& completions;
};

int64_t Nanoseconds(Picos time) { return std::chrono::round<Duration>(time).count(); }

std::string CellOf(Picos time) { return time == kNoTime ? "" : std::to_string(Nanoseconds(time)); }

void WriteFct(TextFile& file, const Results& of) {
  for (const Completion& done : of.completions) {
    const Flow& flow = of.scenario.flows[done.flow];
    const Connection& connection = of.scenario.connections[flow.connection];
    file.Line("{:08x} {:08x} {} {} {} {} {} {}",
              roce::AddressOf(of.scenario.containers[connection.from].host),
              roce::AddressOf(of.scenario.containers[connection.to].host), connection.source_port,
              connection.port, flow.bytes, Nanoseconds(of.seen.flows[done.flow].start),
              Nanoseconds(done.time), Nanoseconds(done.standalone));
  }
}

void WritePfc(TextFile& file, const Results& of) {
  for (const PfcEvent& event : of.seen.pfc) {
    const bool is_switch = of.scenario.topology.is_switch[event.node];
    file.Line("{} {} {:d} {} {:d}", Nanoseconds(event.at), event.node, is_switch, event.port + 1,
              event.pause);
  }
}

void WriteFlows(TextFile& file, const Results& of) {
  file.Line("connection,bytes,start_ns,end_ns,outcome");
  for (size_t i = 0; i < of.seen.flows.size(); ++i) {
    const Flow& flow = of.scenario.flows[i];
    const FlowRecord& record = of.seen.flows[i];
    file.Line("{},{},{},{},{}", flow.connection,
              flow.bytes == Flow::kEndless ? "" : std::to_string(flow.bytes), CellOf(record.start),
              CellOf(record.end), record.outcome);
  }
}

void WriteConnections(TextFile& file, const Results& of) {
  file.Line("connection,workload,tenant,container,from,to,from_address,to_address,bytes,gbps");
  const Window& window = of.seen.window;
  for (size_t i = 0; i < window.connections.size(); ++i) {
    const Connection& connection = of.scenario.connections[i];
    const Container& from = of.scenario.containers[connection.from];
    const Container& to = of.scenario.containers[connection.to];
    const uint64_t bytes = window.connections[i].bytes;
    file.Line("{},{},{},{},{},{},{},{},{},{:.6g}", i,
              of.scenario.workloads[connection.workload].name, of.scenario.tenants[from.tenant],
              from.name, from.host, to.host, ffo::FormatAddress(from.address),
              ffo::FormatAddress(to.address), bytes, Gigabits(bytes, window.end - window.begin));
  }
}

void WriteLinks(TextFile& file, const Results& of) {
  file.Line("from,to,bytes,busy,pauses,paused");
  const Picos span = of.seen.window.end - of.seen.window.begin;
  for (const auto& [from, to, counters, is_inner] : of.seen.window.ports)
    file.Line("{},{},{},{:.6g},{},{:.6g}", from, to, counters.sent_bytes,
              PartOf(counters.busy, span), counters.pauses, PartOf(counters.paused, span));
}

void WriteThroughput(TextFile& file, const Results& of) {
  file.Line("time_us,tenant,gbps");
  const std::vector<Sample>& samples = of.seen.samples;
  for (size_t i = 1; i < samples.size(); ++i) {
    for (size_t tenant = 0; tenant < of.scenario.tenants.size(); ++tenant) {
      const Total total = samples[i].tenants[tenant] - samples[i - 1].tenants[tenant];
      file.Line("{},{},{:.6g}", Microseconds(samples[i].at), of.scenario.tenants[tenant],
                Gigabits(total.bytes, samples[i].at - samples[i - 1].at));
    }
  }
}

void WriteRates(TextFile& file, const Results& of) {
  file.Line("time_us,connection,gbps");
  const std::vector<Sample>& samples = of.seen.samples;
  for (size_t i = 1; i < samples.size(); ++i) {
    for (const auto& [connection, bytes] : samples[i].deliveries)
      file.Line("{},{},{:.6g}", Microseconds(samples[i].at), connection,
                Gigabits(bytes, samples[i].at - samples[i - 1].at));
  }
}

void WriteQueues(TextFile& file, const Results& of) {
  file.Line("time_us,from,to,bytes,longest_bytes");
  for (const Sample& sample : std::span(of.seen.samples).subspan(1)) {
    for (size_t i = 0; const auto& [from, to] : of.scenario.recording.queues) {
      const roce::Switch::Backlog& queue = sample.queues[i++];
      file.Line("{},{},{},{},{}", Microseconds(sample.at), from, to, queue.bytes,
                queue.longest_bytes);
    }
  }
}

void WriteIterations(TextFile& file, const Results& of) {
  file.Line("workload,iteration,start_us,time_us");
  for (const Workload& workload : of.scenario.workloads) {
    for (size_t i = 0; const Iteration& iteration : IterationsOf(workload, of.seen))
      file.Line("{},{},{},{}", workload.name, ++i, Microseconds(iteration.start),
                Microseconds(iteration.end - iteration.start));
  }
}

void WriteFabric(TextFile& file, const Results& of) {
  file.Line("time_us,gbps,fairness,longest_queue_bytes,pauses,marks,drops");
  const auto drops = [](const Sample& sample) {
    return std::reduce(sample.counters.drops.begin(), sample.counters.drops.end());
  };
  for (size_t i = 1; i < of.seen.samples.size(); ++i) {
    const Sample& last = of.seen.samples[i - 1];
    const Sample& sample = of.seen.samples[i];
    Fairness fairness(sample.at - last.at);
    uint64_t bytes = 0;
    for (size_t tenant = 0; tenant < sample.tenants.size(); ++tenant) {
      const Total total = sample.tenants[tenant] - last.tenants[tenant];
      fairness.Add(total);
      bytes += total.bytes;
    }
    file.Line("{},{:.6g},{},{},{},{},{}", Microseconds(sample.at),
              Gigabits(bytes, sample.at - last.at),
              fairness.index() ? fmt::format("{:.6g}", *fairness.index()) : "",
              sample.longest_queue, sample.counters.pauses - last.counters.pauses,
              sample.counters.marks - last.counters.marks, drops(sample) - drops(last));
  }
}

void WriteSlowdown(TextFile& file, const Results& of) {
  file.Line("up_to_bytes,flows,p50,p95,p99");
  std::map<uint64_t, std::vector<double>> by_size;
  for (const Completion& done : of.completions)
    by_size[std::bit_ceil(of.scenario.flows[done.flow].bytes)].push_back(done.slowdown());
  for (auto& [bytes, slowdowns] : by_size) {
    std::ranges::sort(slowdowns);
    file.Line("{},{},{:.6g},{:.6g},{:.6g}", bytes, slowdowns.size(), Percentile(slowdowns, 50),
              Percentile(slowdowns, 95), Percentile(slowdowns, 99));
  }
}

void WriteMigrations(TextFile& file, const Results& of) {
  std::vector<std::string> cells;
  const Json blank = RowOf(of.scenario, {});
  for (const auto& field : blank.items()) cells.push_back(field.key());
  file.Line("{}", fmt::join(cells, ","));
  for (const MigrationRecord& record : of.seen.migrations) {
    cells.clear();
    // JSON's quotes are CSV's too, since no text here has a quote or a backslash of its own.
    for (const Json& value : RowOf(of.scenario, record))
      cells.push_back(value.is_null() ? "" : value.dump());
    file.Line("{}", fmt::join(cells, ","));
  }
}

constexpr std::array<std::pair<const char*, void (*)(TextFile&, const Results&)>, 12> kTables = {
    {{"fct.txt", WriteFct},
     {"pfc.txt", WritePfc},
     {"flows.csv", WriteFlows},
     {"connections.csv", WriteConnections},
     {"moves.csv", WriteMigrations},
     {"links.csv", WriteLinks},
     {"throughput.csv", WriteThroughput},
     {"rates.csv", WriteRates},
     {"queues.csv", WriteQueues},
     {"iterations.csv", WriteIterations},
     {"fabric.csv", WriteFabric},
     {"slowdown.csv", WriteSlowdown}}};

}  // namespace

Result<> WriteTables(const std::filesystem::path& folder, const Scenario& scenario,
                     const Observations& seen, const std::vector<Completion>& completions) {
  for (const auto& table : kTables) {
    RETURN_IF_ERROR(TextFile::Write(folder / table.first, [&](TextFile& file) {
      table.second(file, {scenario, seen, completions});
    }));
  }
  return {};
}

void RemoveTables(const std::filesystem::path& folder) {
  for (const auto& table : kTables) unlink((folder / table.first).c_str());
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    for (const char* pattern :
         {"link-[0-9]*-[0-9]*.pcap", "freeflow-plot-*.pdf", "freeflow-plot-*.svg"}) {
      if (fnmatch(pattern, entry.path().filename().c_str(), 0) == 0) unlink(entry.path().c_str());
    }
  }
}

}  // namespace freeflow::sim
