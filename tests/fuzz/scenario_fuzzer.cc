// Any bytes as a scenario, and as each file of the field's simulators.
#include <sys/mman.h>
#include <unistd.h>

#include "ffo/base/os/unique_fd.h"
#include "sim/field/flow_file.h"
#include "sim/field/size_distribution.h"
#include "sim/field/topology_file.h"
#include "sim/scenario/study.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  namespace sim = freeflow::sim;
  const std::string text(data, data + size);
  sim::Warnings warnings;
  static_cast<void>(sim::ReadTopologyFile({"t", text}, warnings));
  sim::ReadFlowFile(
      {"f", text}, std::nullopt, 1000, [](const sim::FlowRow&) { return freeflow::Result<>(); },
      warnings);
  if (const auto sizes = sim::SizeDistribution::Read({"s", text});
      sizes && sizes->At(0.25) > sizes->At(0.75))
    std::abort();

  const freeflow::os::UniqueFd file(memfd_create("scenario", MFD_CLOEXEC));
  if (file.get() < 0 || write(file.get(), data, size) != std::ssize(text)) std::abort();
  sim::Files files;
  const auto study =
      sim::Study::Read({.scenario = "/proc/self/fd/" + std::to_string(file.get())}, files);
  if (study) static_cast<void>(study->ScenarioOf(study->runs() - 1));
  return 0;
}
