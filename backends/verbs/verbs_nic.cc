#include "backends/verbs/verbs_nic.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <system_error>
#include <utility>

#include "backends/verbs/completions.h"
#include "backends/verbs/control.h"
#include "backends/verbs/device/sealed_device.h"
#include "backends/verbs/gateway.h"
#include "backends/verbs/posting.h"
#include "backends/verbs/stopping.h"

namespace freeflow::verbs {
namespace {

// No verb says how much a request can hold, and that bounds its SGE list too.
int ProbeRequestSize(DeviceState& device) {
  nic::Capabilities& capabilities = device.config.capabilities;
  ibv_cq* cq = device.cqs.all().front()->get()->get();
  for (uint32_t bytes = 1024; bytes >= 64; bytes -= 32) {
    const uint32_t sges = std::min<uint32_t>(capabilities.max_sges, bytes / sizeof(ibv_sge));
    ibv_qp_init_attr_ex creation{.send_cq = cq,
                                 .recv_cq = cq,
                                 .cap = {1, 1, sges, sges, bytes},
                                 .qp_type = IBV_QPT_RC,
                                 .comp_mask = IBV_QP_INIT_ATTR_PD,
                                 .pd = device.datagrams->region()->pd};
    if (!Owned<ibv_qp>(device.config.create_qp(device.context.get(), &creation))) continue;
    capabilities.max_inline_bytes = bytes;
    capabilities.max_sges = sges;
    return 0;
  }
  return LastError();
}

// A kernel and a provider that have the verb get as far as the descriptor.
bool TakesDmaBufs(ibv_pd* pd) {
  return !Owned<ibv_mr>(ibv_reg_dmabuf_mr(pd, 0, 0, 0, -1, 0)) && errno == EBADF;
}

class Nic final : public nic::Nic {
 public:
  Nic(const Config& config, Owned<ibv_context> context, Owned<ibv_comp_channel> channel)
      : device_{config, std::move(context), std::move(channel)} {}

  // Returns an errno value, or 0.
  int Prepare() {
    if (device_.workers.descriptor() < 0) return EMFILE;
    gateway_ = Gateway::Open(device_.config, device_.workers);
    device_.config.capabilities.reaches_outside = gateway_ != nullptr;
    if (device_.config.open_lender != nullptr &&
        Owned<ibv_context>(OpenSealedDevice(device_.config.device))) {
      device_.borrowers.emplace(device_.config, device_.workers,
                                std::bind_front(TakeBorrowersEvent, std::ref(device_)));
      device_.config.capabilities.lends_queues = true;
    }
    for (const int descriptor : descriptors()) fcntl(descriptor, F_SETFL, O_NONBLOCK);
    device_.datagrams =
        std::make_unique<DatagramPort>(device_.config, device_.workers, device_.peer_jobs);
    const int error = device_.datagrams->Open(device_.context.get(), device_.cqs,
                                              device_.config.capabilities.address);
    if (error != 0) return error;
    device_.config.capabilities.takes_dma_bufs = TakesDmaBufs(device_.datagrams->region()->pd);
    return ProbeRequestSize(device_);
  }

  const nic::Capabilities& capabilities() const override { return device_.config.capabilities; }
  void Start(nic::Listener& listener) override { device_.listener = &listener; }
  void Submit(nic::Ticket ticket, const nic::ControlRequest& request) override {
    verbs::Submit(device_, ticket, request);
  }
  void PostSends(PhysicalQpn qpn, std::span<const nic::SendRequest> requests) override {
    verbs::PostSends(device_, *device_.qps.Find(Raw(qpn)), requests);
  }
  void PostReceives(PhysicalQpn qpn, std::span<const nic::ReceiveRequest> requests) override {
    verbs::PostReceives(device_, *device_.qps.Find(Raw(qpn)), requests);
  }
  void PostSharedReceives(PhysicalSrq srq, std::span<const nic::ReceiveRequest> requests) override {
    verbs::PostReceives(device_, device_.srqs.at(srq), requests);
  }
  void PostDatagram(const nic::Address& to, std::span<const std::byte> datagram) override {
    device_.datagrams->Post(to, datagram, device_.now);
  }
  bool HasRoomForDatagrams() const override { return device_.datagrams->HasRoom(); }
  bool Listen(uint16_t port) override { return gateway_->Listen(port); }
  void StopListening(uint16_t port) override { gateway_->StopListening(port); }
  void TellOutside(const cm::Message& message) override { gateway_->Tell(message); }
  bool PrepareToSleep() override {
    if (gateway_ && gateway_->has_news()) return false;
    bool were_armed = device_.cqs.Arm();
    if (!device_.borrowers) return were_armed;
    for (CqPool* pool : device_.borrowers->pools) were_armed = pool->Arm() && were_armed;
    return were_armed;
  }

  const nic::Loan* FindLoan(ContextId borrower) const override {
    const Lender* lender = device_.borrowers ? device_.borrowers->FindLender(borrower) : nullptr;
    return lender == nullptr ? nullptr : &lender->loan();
  }
  void WakeBorrower(ContextId borrower) override {
    syscall(SYS_futex, &FindLoan(borrower)->page->bell, FUTEX_WAKE, 1);
  }
  void EndLoan(ContextId borrower) override {
    if (device_.borrowers) device_.borrowers->End(borrower);
  }
  void EndLoans(ContainerId container) override {
    if (device_.borrowers) device_.borrowers->End(container);
  }

  Time Poll(Time now) override {
    device_.now = now;
    bool more = PollPool(device_.cqs);
    if (device_.has_lent) {
      for (const CqPool* pool : device_.borrowers->pools) more = PollPool(*pool) || more;
      device_.borrowers->TellEvents(*device_.listener);
    }
    TellCompletions(device_);
    if (!more && HasEvents()) TellEvents();
    device_.workers.RunSequels();
    more = more || HasEvents();  // an idle router would sleep on what a sequel has found
    const Time held_until = device_.datagrams->Poll(*device_.listener, now);
    if (gateway_) gateway_->Deliver(*device_.listener);
    const Time next = device_.draining.empty() ? kNever : CheckDraining(device_);
    return more ? now : std::min(next, held_until);
  }

  std::vector<int> descriptors() const override {
    std::vector all = {device_.channel->fd, device_.context->async_fd,
                       device_.workers.descriptor()};
    if (gateway_) all.push_back(gateway_->descriptor());
    if (device_.borrowers) all.push_back(device_.borrowers->descriptor());
    return all;
  }

  Result<> OnReadable(int descriptor) override {
    if (descriptor == device_.context->async_fd) return TakeAsyncEvent(device_);
    if (descriptor == device_.channel->fd) {
      device_.cqs.TakeEvents();
    } else if (gateway_ && descriptor == gateway_->descriptor()) {
      gateway_->TakeEvents();
    } else if (device_.borrowers && descriptor == device_.borrowers->descriptor()) {
      device_.borrowers->OnReadable();
    } else {
      eventfd_t count = 0;
      eventfd_read(descriptor, &count);
    }
    return {};
  }

 private:
  // True if a CQ may have more.
  [[gnu::always_inline]] bool PollPool(const CqPool& pool) {
    bool more = false;
    for (size_t i = 0; i < pool.all().size(); ++i) {
      DeviceCq* cq = pool.all()[i]->get();
      more = (cq != nullptr && PollDeviceCq(device_, *cq) == DeviceState::kBatch) || more;
    }
    return more;
  }

  bool HasEvents() const {
    return !device_.failures.empty() || device_.port_up != device_.reported_port_up;
  }

  void TellEvents() {
    for (const auto& [qpn, cause] : std::exchange(device_.failures, {})) {
      const QueuePair* qp = device_.qps.Find(qpn);
      if (qp != nullptr && !qp->hides_flushes) device_.listener->OnQpFailed(qp->tag, cause);
    }
    if (std::exchange(device_.reported_port_up, device_.port_up) != device_.port_up)
      device_.listener->OnPortChanged(device_.port_up);
  }

  DeviceState device_;
  std::unique_ptr<Gateway> gateway_;
};

}  // namespace

Result<std::unique_ptr<nic::Nic>> Open(const Config& config) {
  const auto failure = [&](int error) {
    return Failure{"cannot set up " + config.device + ": " +
                   std::generic_category().message(error) +
                   "; see `ulimit -l`, `ulimit -n` and `dmesg`"};
  };
  Owned<ibv_context> context(OpenDevice(config.device));
  Owned<ibv_comp_channel> channel(context ? ibv_create_comp_channel(context.get()) : nullptr);
  if (!channel) return failure(LastError());
  auto nic = std::make_unique<Nic>(config, std::move(context), std::move(channel));
  if (const int error = nic->Prepare()) return failure(error);
  return std::unique_ptr<nic::Nic>(std::move(nic));
}

}  // namespace freeflow::verbs
