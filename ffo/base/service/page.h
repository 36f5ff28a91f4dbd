// The metrics of one scrape. It is built afresh each time, so a series ends with its subject.
#pragma once

#include <prometheus/metric_family.h>

#include <string>
#include <vector>

namespace freeflow::metrics {

using Labels = std::vector<prometheus::ClientMetric::Label>;

class Page {
 public:
  // Each starts a family, which the samples that follow belong to.
  Page& Counter(std::string name, std::string help);
  Page& Gauge(std::string name, std::string help);
  Page& Histogram(std::string name, std::string help);

  Page& Add(double value, Labels labels = {});
  Page& Add(prometheus::ClientMetric::Histogram histogram, Labels labels);

  // With this process's CPU time and memory, in Prometheus's text format.
  std::string Finish();

 private:
  Page& Start(std::string name, std::string help, prometheus::MetricType type);

  std::vector<prometheus::MetricFamily> families_;
};

}  // namespace freeflow::metrics
