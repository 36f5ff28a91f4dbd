#include "core/device/inventory.h"

namespace freeflow {
namespace {

void Describe(const Pd& pd, abi::ObjectRecord& record) { record.users = pd.users; }
void Describe(const SharedReceiveQueue& /*srq*/, abi::ObjectRecord& /*record*/) {}
void Describe(const Region& region, abi::ObjectRecord& record) { record.size = region.memory.size; }
void Describe(const CompletionQueue& cq, abi::ObjectRecord& record) {
  record.size = abi::CqLayout(cq.resized ? cq.resized->entries : cq.creation.entries).capacity();
  record.users = cq.users;
}

void Describe(const QueuePair& qp, abi::ObjectRecord& record) {
  record.size = qp.attributes.send_psn;
  record.qpn = qp.qpn;
  record.peer_qpn = qp.attributes.peer_qpn;
  record.type = qp.creation.type;
  record.state = qp.attributes.state;
}

void Describe(const CmId& id, abi::ObjectRecord& record) {
  record.type = id.type;
  record.size = Raw(id.space);
  record.is_listening = id.stage == CmId::Stage::kListening;
}

}  // namespace

void ListObjects(const Context& context, const abi::ObjectId& from, abi::ObjectList& list) {
  using enum abi::ObjectId::Kind;
  const auto append = [&](abi::ObjectId::Kind kind, uint32_t handle) -> abi::ObjectRecord& {
    return list.records.at(list.count++) = {.id = {context.id, kind, handle},
                                            .rail = context.rail->id};
  };
  const auto append_all = [&]<typename Map>(abi::ObjectId::Kind kind, const Map& objects) {
    if (abi::ObjectId{context.id, kind, UINT32_MAX} < from) return;
    const uint32_t first = abi::ObjectId{context.id, kind} < from ? from.handle : 0;
    for (auto next = objects.lower_bound(typename Map::key_type{first});
         next != objects.end() && list.count < list.records.size(); ++next)
      Describe(next->second, append(kind, Raw(next->first)));
  };
  if (abi::ObjectId{context.id} >= from && list.count < list.records.size()) append(kContext, 0);
  append_all(kPd, context.pds);
  append_all(kRegion, context.regions);
  append_all(kCq, context.cqs);
  append_all(kSrq, context.srqs);
  append_all(kQp, context.qps);
  append_all(kCmId, context.cm_ids);
}

}  // namespace freeflow
