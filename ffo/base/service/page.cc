#include "ffo/base/service/page.h"

#include <prometheus/text_serializer.h>
#include <unistd.h>

#include <ctime>
#include <fstream>

namespace freeflow::metrics {

using prometheus::MetricType;

Page& Page::Start(std::string name, std::string help, MetricType type) {
  families_.push_back({std::move(name), std::move(help), type});
  return *this;
}

Page& Page::Counter(std::string name, std::string help) {
  return Start(std::move(name), std::move(help), MetricType::Counter);
}

Page& Page::Gauge(std::string name, std::string help) {
  return Start(std::move(name), std::move(help), MetricType::Gauge);
}

Page& Page::Histogram(std::string name, std::string help) {
  return Start(std::move(name), std::move(help), MetricType::Histogram);
}

Page& Page::Add(double value, Labels labels) {
  families_.back().metric.push_back(
      {.label = std::move(labels), .counter = {value}, .gauge = {value}});
  return *this;
}

Page& Page::Add(prometheus::ClientMetric::Histogram histogram, Labels labels) {
  families_.back().metric.push_back(
      {.label = std::move(labels), .histogram = std::move(histogram)});
  return *this;
}

std::string Page::Finish() {
  Counter("process_cpu_seconds_total", "CPU time of the process, spinning included.")
      .Add(static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
  double mapped_pages = 0;
  double resident_pages = 0;
  if (std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages) {
    Gauge("process_resident_memory_bytes", "Resident memory, with what containers share.")
        .Add(resident_pages * getpagesize());
  }
  std::erase_if(families_, [](const auto& family) { return family.metric.empty(); });
  return prometheus::TextSerializer().Serialize(families_);
}

}  // namespace freeflow::metrics
