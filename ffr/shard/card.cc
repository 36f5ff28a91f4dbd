#include "ffr/shard/card.h"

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

Result<backend::OpenRequest> OpenRequestOf(const admin::Settings& settings, NodeId host) {
  for (const size_t count : {settings.traffic_classes.size(), settings.service_levels.size()}) {
    if (count == 2 || count > 3)
      return Failure{
          "--traffic-class and --service-level take one value, or three: for low, normal and high "
          "priority"};
  }
  return backend::OpenRequest{
      .wire = {Spread(settings.traffic_classes), Spread(settings.service_levels), settings.pkey},
      .host_address = host == ffo::kLoneNode ? std::nullopt : std::optional(ffo::AddressOf(host)),
      .host_port = ffo::PortOf(host)};
}

Card::Card(backend::CardName name, backend::OpenRequest request, std::span<EventLoop* const> loops,
           std::function<void(const Failure&)> on_failure)
    : backend_(*name.backend),
      request_(std::move(request)),
      loops_(loops),
      on_failure_(std::move(on_failure)),
      device_{.name = name.Text()} {
  request_.selector = std::move(name.selector);
}

void Card::StartOpening() {
  watches_.clear();
  opening_ =
      std::async(std::launch::async, [this, old = std::exchange(device_.nics, {})]() mutable {
        old.clear();
        return backend_.open(request_);
      });
}

bool Card::HasResult() const { return opening_.wait_for(Duration{}) == std::future_status::ready; }

Result<> Card::FinishOpening() {
  Result<backend::Device> opened = opening_.get();
  if (!opened) return opened.error();
  device_ = std::move(*opened);
  for (const backend::Finding& finding : device_.findings) {
    const bool is_ok = finding.level == backend::Finding::Level::kOk;
    spdlog::log(is_ok ? spdlog::level::info : spdlog::level::warn, "{}: {}", finding.check,
                finding.detail);
  }
  Result<> watched = WatchNics();
  if (!watched) Close();
  return watched;
}

void Card::Close() {
  watches_.clear();
  device_.nics.clear();
  opening_ = {};
}

Result<> Card::WatchNics() {
  for (size_t shard = 0; shard < loops_.size(); ++shard) {
    nic::Nic& nic = *device_.nics[shard];
    for (const int descriptor : nic.descriptors()) {
      watches_.push_back(loops_[shard]->Add(
          os::UniqueFd(fcntl(descriptor, F_DUPFD_CLOEXEC, 0)), [this, &nic, descriptor] {
            if (const Result<> read = nic.OnReadable(descriptor); !read) on_failure_(read.error());
          }));
      if (!watches_.back()) return os::SystemFailure("cannot watch the NIC");
    }
  }
  return {};
}

}  // namespace freeflow::router
