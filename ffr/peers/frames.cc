#include "ffr/peers/frames.h"

#include "ffo/base/names/address_text.h"
#include "ffr/peers/share_frames.h"
#include "ffr/peers/wire.pb.h"

namespace freeflow::router {
namespace {

using ffo::BytesOf;
using ffo::GidOf;

void Put(const nic::Address& from, wire::Port& to) {
  to.set_gid(BytesOf(from.gid));
  to.set_lid(from.lid);
  to.set_mtu(from.mtu);
  to.set_datagram_qpn(from.datagram_qpn);
  to.set_datagram_qkey(from.datagram_qkey);
}

nic::Address Get(const wire::Port& from) {
  return {GidOf(from.gid()), static_cast<uint16_t>(from.lid()), static_cast<uint8_t>(from.mtu()),
          from.datagram_qpn(), from.datagram_qkey()};
}

void Put(const peer::Connection& from, wire::Connection& to) {
  to.set_tenant(Raw(from.tenant));
  to.set_from_address(BytesOf(from.from.address));
  to.set_from_qpn(Raw(from.from.qpn));
  to.set_to_address(BytesOf(from.to.address));
  to.set_to_qpn(Raw(from.to.qpn));
}

peer::Connection Get(const wire::Connection& from) {
  return {TenantId{from.tenant()},
          {GidOf(from.from_address()), VirtualQpn{from.from_qpn()}},
          {GidOf(from.to_address()), VirtualQpn{from.to_qpn()}}};
}

void Put(const peer::KeyAnswer& from, wire::Key& to) {
  Put(from.connection, *to.mutable_connection());
  to.set_domain(Raw(from.domain));
  to.set_key(Raw(from.key));
  to.set_physical(Raw(from.physical));
}

peer::KeyAnswer Get(const wire::Key& from) {
  return {Get(from.connection()), peer::DomainId{from.domain()}, VirtualKey{from.key()},
          PhysicalKey{from.physical()}};
}

void Put(const cm::Offer& from, wire::Offer& to) {
  to.set_qpn(from.qpn);
  to.set_qkey(from.qkey);
  to.set_responder_resources(from.responder_resources);
  to.set_initiator_depth(from.initiator_depth);
  to.set_flow_control(from.flow_control);
  to.set_retry_count(from.retry_count);
  to.set_rnr_retry(from.rnr_retry);
  to.set_srq(from.srq);
  to.set_data(from.data.data(), from.data_bytes);
}

cm::Offer Get(const wire::Offer& from) {
  cm::Offer to;
  to.qpn = from.qpn();
  to.qkey = from.qkey();
  to.responder_resources = from.responder_resources();
  to.initiator_depth = from.initiator_depth();
  to.flow_control = from.flow_control();
  to.retry_count = from.retry_count();
  to.rnr_retry = from.rnr_retry();
  to.srq = from.srq();
  to.data_bytes = std::min(from.data().size(), to.data.size());
  std::copy_n(from.data().begin(), to.data_bytes, to.data.begin());
  return to;
}

// Calls by loopback and to hosts outside never pass between routers.
void Put(const cm::Message& from, wire::Call& to) {
  to.set_kind(Raw(from.kind));
  to.set_to_caller(from.to_caller);
  to.set_call(from.call);
  Put(from.offer, *to.mutable_offer());
  to.set_tenant(Raw(from.tenant));
  to.set_space(Raw(from.space));
  to.set_type(Raw(from.type));
  to.set_from_address(BytesOf(from.from.address));
  to.set_from_port(from.from.port);
  to.set_to_address(BytesOf(from.to.address));
  to.set_to_port(from.to.port);
  to.set_status(from.status);
  to.set_cause(Raw(from.cause));
  to.set_wants_answer(from.wants_answer);
}

cm::Message Get(const wire::Call& from) {
  return {.kind = static_cast<cm::Message::Kind>(from.kind()),
          .to_caller = from.to_caller(),
          .call = from.call(),
          .wants_answer = from.wants_answer(),
          .offer = Get(from.offer()),
          .tenant = TenantId{from.tenant()},
          .space = static_cast<cm::PortSpace>(from.space()),
          .type = static_cast<QpType>(from.type()),
          .from = {GidOf(from.from_address()), static_cast<uint16_t>(from.from_port())},
          .to = {GidOf(from.to_address()), static_cast<uint16_t>(from.to_port())},
          .status = from.status(),
          .cause = static_cast<cm::Cause>(from.cause())};
}

struct Writer {
  void operator()(const Hello& from) const {
    wire::Hello& to = *frame.mutable_hello();
    to.set_version(from.version);
    to.set_node(Raw(from.node));
    to.set_run(from.run);
    for (const nic::Address& port : from.ports.all) Put(port, *to.add_ports());
    to.set_later_rails(from.ports.rails - 1);
    to.set_soft(from.soft);
    to.set_for_data(from.purpose.for_data);
    to.set_dialling_shard(from.purpose.own_shard);
    to.set_answering_shard(from.purpose.peer_shard);
    to.set_generation(from.generation);
    to.set_allows_plaintext(from.allows_plaintext);
  }
  void operator()(const peer::Handshake& from) const {
    wire::Handshake& to = *frame.mutable_handshake();
    Put(from.connection, *to.mutable_connection());
    Put(from.end.address, *to.mutable_port());
    to.set_qpn(Raw(from.end.qpn));
    to.set_domain(Raw(from.end.domain));
    to.set_nonce(from.end.nonce);
    to.set_rail(Raw(from.end.rail));
    if (from.receiving_from) to.set_receiving_from(*from.receiving_from);
    to.set_wants_answer(from.wants_answer);
    to.set_retries_for_ever(from.retries_for_ever);
    to.set_resumes(from.resumes);
    if (from.ingress.limits()) PutShare(from.ingress, *to.mutable_ingress());
  }
  void operator()(const peer::Unlink& from) const {
    Put(from.connection, *frame.mutable_unlink()->mutable_connection());
    frame.mutable_unlink()->set_nonce(from.nonce);
    frame.mutable_unlink()->set_severed(from.severed);
  }
  void operator()(const peer::Pause& from) const {
    wire::Pause& to = *frame.mutable_pause();
    Put(from.connection, *to.mutable_connection());
    to.set_nonce(from.nonce);
    to.set_peer_nonce(from.peer_nonce);
    to.set_stage(Raw(from.stage));
    to.set_wants_answer(from.wants_answer);
    to.set_may_be_stuck(from.may_be_stuck);
    if (from.delivered) to.set_delivered(*from.delivered);
  }

  void operator()(const MigrationPart& from) const {
    wire::MigrationPart& to = *frame.mutable_migration();
    to.set_id(from.id);
    to.set_kind(from.kind);
    to.set_bytes(from.bytes);
    to.set_more(from.more);
  }

  void operator()(const TunnelPart& from) const {
    wire::TunnelPart& to = *frame.mutable_tunnel();
    to.set_id(from.id);
    to.set_from_opener(from.from_opener);
    to.set_kind(Raw(from.kind));
    to.set_bytes(from.bytes);
  }

  void operator()(const Relayed& from) const {
    wire::Relayed& to = *frame.mutable_relayed();
    to.set_id(from.id);
    to.set_is_answer(from.is_answer);
    to.set_json(from.json);
  }
  void operator()(const peer::KeyQuery& from) const {
    Put({from.connection, {}, from.key}, *frame.mutable_key_query());
  }
  void operator()(const peer::KeyAnswer& from) const { Put(from, *frame.mutable_key_answer()); }
  void operator()(const peer::KeyRevoked& from) const {
    Put({{}, from.domain, from.key}, *frame.mutable_key_revoked());
  }
  void operator()(const peer::Barrier& from) const {
    Put(from.connection, *frame.mutable_barrier()->mutable_connection());
    frame.mutable_barrier()->set_serial(from.serial);
    frame.mutable_barrier()->set_is_returned(from.is_returned);
  }
  void operator()(const peer::TrafficReport& from) const {
    wire::TrafficReport& to = *frame.mutable_traffic_report();
    Put(from.connection, *to.mutable_connection());
    to.set_requests(from.requests);
    to.set_sent_bytes(from.sent_bytes);
    to.set_fetched_bytes(from.fetched_bytes);
    to.set_rail(Raw(from.rail));
  }
  void operator()(const peer::Demand& from) const {
    wire::Demand& to = *frame.mutable_demand();
    to.set_tenant(Raw(from.tenant));
    to.set_sent_bits(from.sent.bits);
    to.set_sent_requests(from.sent.requests);
    to.set_wanted_bits(from.wanted.bits);
    to.set_wanted_requests(from.wanted.requests);
    to.set_shard(from.shard);
  }
  void operator()(const peer::Claim& from) const { PutShare(from, *frame.mutable_claim()); }
  void operator()(const peer::Allowance& from) const { PutShare(from, *frame.mutable_allowance()); }
  void operator()(const cm::Message& from) const { Put(from, *frame.mutable_call()); }
  void operator()(const peer::Message& from) const { std::visit(*this, from); }

  wire::Frame& frame;
};

Hello Get(const wire::Hello& from) {
  Hello hello{from.version(),    NodeId{from.node()},
              from.run(),        {},
              from.soft(),       {from.for_data(), from.dialling_shard(), from.answering_shard()},
              from.generation(), from.allows_plaintext()};
  for (const wire::Port& port : from.ports()) hello.ports.all.push_back(Get(port));
  hello.ports.rails = std::min(from.later_rails(), kMaxRails) + 1;
  return hello;
}

peer::Handshake Get(const wire::Handshake& from) {
  return {Get(from.connection()),
          {Get(from.port()), PhysicalQpn{from.qpn()}, peer::DomainId{from.domain()}, from.nonce(),
           RailId{from.rail()}},
          from.has_receiving_from() ? std::optional(from.receiving_from()) : std::nullopt,
          from.wants_answer(),
          from.retries_for_ever(),
          from.resumes(),
          GetShare(from.ingress())};
}

peer::Pause Get(const wire::Pause& from) {
  return {Get(from.connection()),
          from.nonce(),
          from.peer_nonce(),
          static_cast<peer::Pause::Stage>(from.stage()),
          from.wants_answer(),
          from.may_be_stuck(),
          from.has_delivered() ? std::optional(from.delivered()) : std::nullopt};
}

peer::TrafficReport Get(const wire::TrafficReport& from) {
  return {Get(from.connection()), from.requests(), from.sent_bytes(), from.fetched_bytes(),
          RailId{from.rail()}};
}

peer::Demand Get(const wire::Demand& from) {
  return {TenantId{from.tenant()},
          {from.sent_bits(), from.sent_requests()},
          {from.wanted_bits(), from.wanted_requests()},
          static_cast<uint8_t>(from.shard())};
}

}  // namespace

std::string Encode(const Frame& frame) {
  wire::Frame encoded;
  std::visit(Writer{encoded}, frame);
  return encoded.SerializeAsString();
}

std::optional<Frame> Decode(std::string_view bytes) {
  wire::Frame frame;
  if (!frame.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return std::nullopt;
  switch (frame.body_case()) {
    case wire::Frame::kHello:
      return Get(frame.hello());
    case wire::Frame::kRelayed:
      return Relayed{frame.relayed().id(), frame.relayed().is_answer(), frame.relayed().json()};
    case wire::Frame::kMigration:
      return MigrationPart{frame.migration().id(), frame.migration().kind(),
                           frame.migration().bytes(), frame.migration().more()};
    case wire::Frame::kTunnel:
      return TunnelPart{frame.tunnel().id(), frame.tunnel().from_opener(),
                        static_cast<TunnelPart::Kind>(frame.tunnel().kind()),
                        frame.tunnel().bytes()};
    case wire::Frame::kHandshake:
      return Get(frame.handshake());
    case wire::Frame::kUnlink:
      return peer::Unlink{Get(frame.unlink().connection()), frame.unlink().nonce(),
                          frame.unlink().severed()};
    case wire::Frame::kKeyQuery:
      return peer::KeyQuery{Get(frame.key_query().connection()),
                            VirtualKey{frame.key_query().key()}};
    case wire::Frame::kKeyAnswer:
      return Get(frame.key_answer());
    case wire::Frame::kKeyRevoked:
      return peer::KeyRevoked{peer::DomainId{frame.key_revoked().domain()},
                              VirtualKey{frame.key_revoked().key()}};
    case wire::Frame::kBarrier:
      return peer::Barrier{Get(frame.barrier().connection()), frame.barrier().serial(),
                           frame.barrier().is_returned()};
    case wire::Frame::kCall:
      return Get(frame.call());
    case wire::Frame::kPause:
      return Get(frame.pause());
    case wire::Frame::kTrafficReport:
      return Get(frame.traffic_report());
    case wire::Frame::kDemand:
      return Get(frame.demand());
    case wire::Frame::kClaim:
      return GetShare(frame.claim());
    case wire::Frame::kAllowance:
      return GetShare(frame.allowance());
    default:
      return std::nullopt;
  }
}

}  // namespace freeflow::router
