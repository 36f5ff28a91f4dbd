#include "ffl/uverbs/qp_attributes.h"

#include <algorithm>

namespace freeflow::ffl {
namespace {

// Calls `copy(ours, kernels)` for each pair of fields. The kernel's two structures name them alike.
template <typename Ours, typename Kernels, typename Copy>
void ForEachField(Ours& ours, Kernels& kernels, Copy copy) {
  for (size_t i = 0; i < ours.path.destination.bytes.size(); ++i) {
    copy(ours.path.destination.bytes[i], kernels.dest.dgid[i]);
  }
  copy(ours.path.flow_label, kernels.dest.flow_label);
  copy(ours.path.source_index, kernels.dest.sgid_index);
  copy(ours.path.hop_limit, kernels.dest.hop_limit);
  copy(ours.path.traffic_class, kernels.dest.traffic_class);
  copy(ours.path.service_level, kernels.dest.sl);
  copy(ours.path.is_global, kernels.dest.is_global);
  copy(ours.path.port, kernels.dest.port_num);
  copy(ours.path.lid, kernels.dest.dlid);
  copy(ours.peer_qpn, kernels.dest_qp_num);
  copy(ours.access, kernels.qp_access_flags);
  copy(ours.qkey, kernels.qkey);
  copy(ours.receive_psn, kernels.rq_psn);
  copy(ours.send_psn, kernels.sq_psn);
  copy(ours.pkey_index, kernels.pkey_index);
  copy(ours.state, kernels.qp_state);
  copy(ours.port, kernels.port_num);
  copy(ours.path_mtu, kernels.path_mtu);
  copy(ours.timeout, kernels.timeout);
  copy(ours.retry_count, kernels.retry_cnt);
  copy(ours.rnr_retry, kernels.rnr_retry);
  copy(ours.min_rnr_timer, kernels.min_rnr_timer);
  copy(ours.max_outgoing_reads, kernels.max_rd_atomic);
  copy(ours.max_incoming_reads, kernels.max_dest_rd_atomic);
}

template <typename To, typename From>
void Assign(To& to, From from) {
  static_assert(sizeof(To) == sizeof(From));
  to = static_cast<To>(from);
}

}  // namespace

abi::QpAttributes FromKernel(const ib_uverbs_modify_qp& request) {
  abi::QpAttributes attributes{.current_state = QpState{request.cur_qp_state},
                               .notify_when_drained = request.en_sqd_async_notify};
  ForEachField(attributes, request, [](auto& ours, auto kernels) { Assign(ours, kernels); });
  return attributes;
}

void ToKernel(const abi::QpAttributes& attributes, ib_uverbs_query_qp_resp& response) {
  ForEachField(attributes, response, [](auto ours, auto& kernels) { Assign(kernels, ours); });
  response.cur_qp_state = response.qp_state;
  response.sq_draining = attributes.draining;
}

}  // namespace freeflow::ffl
