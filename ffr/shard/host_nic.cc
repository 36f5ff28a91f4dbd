#include "ffr/shard/host_nic.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>

#include "ffo/base/names/node_address.h"
#include "ffo/base/os/system_failure.h"

namespace freeflow::router {
namespace {

// One value stands for all three priorities.
std::optional<backend::PerPriority> Spread(const std::vector<unsigned>& values) {
  if (values.empty()) return std::nullopt;
  backend::PerPriority spread{};
  for (size_t i = 0; i < spread.size(); ++i) spread.at(i) = values[i % values.size()];
  return spread;
}

}  // namespace

Result<backend::Device> OpenDevice(const admin::Settings& settings, NodeId host,
                                   std::vector<std::function<void()>> wakers) {
  for (const size_t count : {settings.traffic_classes.size(), settings.service_levels.size()}) {
    if (count == 2 || count > 3)
      return Failure{
          "--traffic-class and --service-level take one value, or three: for low, normal and high "
          "priority"};
  }
  const auto name = backend::NicName::Parse(settings.nic.value_or(backend::kDefaultNic));
  if (!name) return name.error();
  Result<backend::Device> device = name->backend->open(
      {.selector = name->selector,
       .wire = {Spread(settings.traffic_classes), Spread(settings.service_levels), settings.pkey},
       .host_address = host == ffo::kLoneNode ? std::nullopt : std::optional(ffo::AddressOf(host)),
       .host_port = ffo::PortOf(host),
       .wakers = std::move(wakers)});
  if (!device) return device;
  for (const backend::Finding& finding : device->findings) {
    const bool is_ok = finding.level == backend::Finding::Level::kOk;
    spdlog::log(is_ok ? spdlog::level::info : spdlog::level::warn, "{}: {}", finding.check,
                finding.detail);
  }
  return device;
}

Result<std::unique_ptr<HostNic>> HostNic::Watch(std::unique_ptr<nic::Nic> nic, EventLoop& loop,
                                                const std::function<void()>& on_new_address) {
  auto host = std::make_unique<HostNic>();
  host->nic_ = std::move(nic);
  for (const int descriptor : host->nic_->descriptors()) {
    host->watches_.push_back(loop.Add(
        os::UniqueFd(fcntl(descriptor, F_DUPFD_CLOEXEC, 0)),
        [descriptor, on_new_address, self = host.get()] {
          const nic::Address before = self->nic_->capabilities().address;
          if (const Result<> read = self->nic_->OnReadable(descriptor); !read) {
            spdlog::error("{}; see `dmesg`, then run `freeflow up` again", read.error().message);
            self->has_failed_ = true;
          }
          if (self->nic_->capabilities().address != before) on_new_address();
        }));
    if (!host->watches_.back()) return os::SystemFailure("cannot watch the NIC");
  }
  return host;
}

}  // namespace freeflow::router
