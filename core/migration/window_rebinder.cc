#include "core/migration/window_rebinder.h"

#include <map>
#include <span>
#include <vector>

#include "core/datapath/windows.h"

namespace freeflow {

WindowRebinder::WindowRebinder(Runtime& runtime, Registry& registry, Connections& connections,
                               Contexts& contexts)
    : runtime_(runtime), registry_(registry), connections_(connections), contexts_(contexts) {}

nic::QpSettings WindowRebinder::LoopSettings(const QueuePair& qp, QpState state) {
  if (state < QpState::kReadyToReceive) return {};
  return {.peer_address = qp.context->nic().capabilities().address,
          .peer_qpn = qp.link.qpn,
          .path_mtu = 1,
          .timeout = 14,
          .retry_count = 7};
}

void WindowRebinder::Bind(QueuePair& qp, const Window& window) {
  const nic::SendRequest request{.opcode = Opcode::kBindWindow,
                                 .flags = send_flag::kSignalled,
                                 .rkey = WithTagOf(window.stem, window.key),
                                 .remote_address = window.binding.address,
                                 .window_bytes = window.binding.bytes,
                                 .window_region = window.region->lkey,
                                 .window_access = window.binding.access};
  qp.send.muted = true;
  qp.context->nic().PostSends(qp.link.qpn, std::span(&request, 1));
}

void WindowRebinder::RebindNext(const std::shared_ptr<Rebinding>& job) {
  if (job->steps.empty() || job->error != 0)
    return job->done(job->error == 0 ? abi::Reply{} : NicRefusal(job->error));
  QueuePair& qp = *job->steps.front().first;
  const auto step = job->steps.front().second;
  job->steps.pop_front();
  const auto go_on = [this, &qp, job](int error) {
    job->error = error;
    qp.send.muted = false;
    if (error != 0 || job->steps.empty() || job->steps.front().first != &qp) {
      qp.link.busy = false;
      connections_.Reconcile(qp);
    }
    RebindNext(job);
  };
  qp.link.busy = true;
  if (const auto* window = std::get_if<const Window*>(&step)) {
    qp.link.on_bound = [go_on](Status status) { go_on(status == Status::kSuccess ? 0 : EIO); };
    return Bind(qp, **window);
  }
  const QpState state = std::get<QpState>(step);
  runtime_.AskNic(*qp.context->rail, nic::ModifyQp{qp.link.qpn, state, LoopSettings(qp, state)},
                  [&qp, state, go_on](const nic::ControlResult& result) {
                    // The others pass unseen.
                    if (state <= QpState::kInit && result.error == 0) qp.link.state = state;
                    go_on(result.error);
                  });
}

QueuePair* WindowRebinder::FindBinder(const Context& context, const Window& window) const {
  const auto fits = [&](const QueuePair* qp) {
    return qp != nullptr && qp->pd == window.pd && !qp->IsDatagram();
  };
  const Container& container = *context.container;
  QueuePair* binder = registry_.FindQp(container.tenant->id,
                                       {container.addresses.Primary(), window.binding.binder});
  if (fits(binder)) return binder;
  const auto other = std::ranges::find_if(context.qp_by_handle, fits);
  return window.creation.type == WindowType::kType1 && other != context.qp_by_handle.end()
             ? *other
             : nullptr;
}

void WindowRebinder::RebindWindows(Context& context, const ReplyOnce& done) {
  std::map<QpHandle, std::vector<const Window*>> by_binder;
  for (auto& [handle, window] : context.windows) {
    if (window.region == nullptr) continue;
    if (const QueuePair* binder = FindBinder(context, window)) {
      by_binder[binder->creation.qp].push_back(&window);
    } else {
      Unbind(window);  // nothing could reach it
    }
  }
  const auto job =
      std::make_shared<Rebinding>(Rebinding{.done = contexts_.OpenCommand(context, done)});
  const bool loops = !runtime_.capabilities().binds_unconnected;
  for (const auto& [handle, windows] : by_binder) {
    QueuePair* qp = &context.qps.at(handle);
    if (qp->link.state == QpState::kReset) job->steps.emplace_back(qp, QpState::kInit);
    if (loops)
      job->steps.insert(job->steps.end(),
                        {{qp, QpState::kReadyToReceive}, {qp, QpState::kReadyToSend}});
    for (const Window* window : windows) job->steps.emplace_back(qp, window);
    if (loops) job->steps.emplace_back(qp, QpState::kReset);
  }
  RebindNext(job);
}

}  // namespace freeflow
