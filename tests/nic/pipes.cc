#include "tests/nic/pipes.h"

#include <list>
#include <random>

namespace freeflow::test {
namespace {

constexpr size_t kPipeBytes = 1 << 20;

}  // namespace

struct Pipes::State {
  struct Station {
    soft::Fabric fabric{{[] {}}};
    std::unique_ptr<soft::NetworkNic> nic;
    std::function<void()> wake;
  };

  size_t Amount(size_t most) {
    if (!faults.odd_amounts || most == 0 || random() % 2 == 0) return most;
    return 1 + random() % std::min<size_t>(most, random() % 2 == 0 ? 100 : most);
  }

  std::mt19937_64 random;
  Faults faults;
  std::list<Station> stations;
  std::list<End> ends;
  bool cut = false;
  uint64_t bytes_written = 0;
  uint64_t breaks = 0;
  uint64_t rejections = 0;
};

class Pipes::End final : public soft::Stream {
 public:
  End(State& state, State::Station& at) : station(at), state_(state) {}

  size_t Write(std::span<const std::span<const std::byte>> pieces) override {
    size_t total = 0;
    for (const auto piece : pieces) total += piece.size();
    const size_t taken =
        state_.Amount(std::min(total, kPipeBytes - std::min(kPipeBytes, other->unread())));
    size_t left = taken;
    for (auto piece : pieces) {
      piece = piece.first(std::min(left, piece.size()));
      other->bytes.insert(other->bytes.end(), piece.begin(), piece.end());
      left -= piece.size();
    }
    state_.bytes_written += taken;
    wants_room = taken != total;
    other->station.wake();
    if (wants_room) station.wake();
    return taken;
  }

  size_t Read(std::span<std::byte> room) override {
    const size_t count = state_.cut ? 0 : state_.Amount(std::min(room.size(), unread()));
    std::copy_n(bytes.data() + read_, count, room.data());
    read_ += count;
    if (unread() == 0) Clear();
    if (IsReady()) station.wake();
    if (other->IsReady()) other->station.wake();
    return count;
  }

  void OnRejected() override { ++state_.rejections; }

  size_t unread() const { return bytes.size() - read_; }
  bool IsReady() const {
    return !state_.cut && (unread() != 0 || (wants_room && other->unread() < kPipeBytes));
  }
  const nic::Address& peer() const { return other->station.nic->capabilities().address; }

  void Renew() {
    for (End* end : {this, other}) {
      end->Clear();
      end->wants_room = false;
      end->station.nic->Attach(end->peer(), end);
      end->station.wake();
    }
  }

  State::Station& station;
  End* other = nullptr;
  std::vector<std::byte> bytes;
  bool wants_room = false;

 private:
  void Clear() {
    bytes.clear();
    read_ = 0;
  }

  State& state_;
  size_t read_ = 0;
};

class Pipes::PipedNic final : public nic::Nic {
 public:
  PipedNic(State& state, soft::NetworkNic& nic) : state_(state), nic_(nic) {}

  const nic::Capabilities& capabilities() const override { return nic_.capabilities(); }
  void Start(nic::Listener& listener) override { nic_.Start(listener); }
  void Submit(nic::Ticket ticket, const nic::ControlRequest& request) override {
    nic_.Submit(ticket, request);
  }
  void PostSends(PhysicalQpn qpn, std::span<const nic::SendRequest> requests) override {
    nic_.PostSends(qpn, requests);
  }
  void PostReceives(PhysicalQpn qpn, std::span<const nic::ReceiveRequest> requests) override {
    nic_.PostReceives(qpn, requests);
  }
  void PostSharedReceives(PhysicalSrq srq, std::span<const nic::ReceiveRequest> requests) override {
    nic_.PostSharedReceives(srq, requests);
  }
  void PostDatagram(const nic::Address& to, std::span<const std::byte> datagram) override {
    nic_.PostDatagram(to, datagram);
  }
  bool HasRoomForDatagrams() const override { return nic_.HasRoomForDatagrams(); }

  Time Poll(Time now) override {
    const uint32_t odds = state_.faults.breaks_once_in;
    for (End& end : state_.ends) {
      if (end.station.nic.get() != &nic_ || !end.IsReady()) continue;
      if (odds != 0 && state_.random() % odds == 0) {
        ++state_.breaks;
        end.Renew();
      }
      end.wants_room = false;
      nic_.OnReady(end.peer());
    }
    return nic_.Poll(now);
  }

 private:
  State& state_;
  soft::NetworkNic& nic_;
};

Pipes::Pipes(uint64_t seed, Faults faults) : state_(new State{std::mt19937_64(seed), faults}) {}
Pipes::~Pipes() = default;

std::unique_ptr<nic::Nic> Pipes::MakeNic(const std::function<void()>& wake) {
  State::Station& station = state_->stations.emplace_back();
  station.nic =
      soft::MakeNetworkNic(station.fabric, 0, {.gid = Gid::FromIpv4(state_->stations.size())});
  station.wake = wake;
  for (State::Station& earlier : state_->stations) {
    if (&earlier == &station) break;
    End& near = state_->ends.emplace_back(*state_, station);
    End& far = state_->ends.emplace_back(*state_, earlier);
    near.other = &far;
    far.other = &near;
    for (End* end : {&near, &far}) end->station.nic->Attach(end->peer(), end);
  }
  return std::make_unique<PipedNic>(*state_, *station.nic);
}

void Pipes::SetCut(bool cut) {
  state_->cut = cut;
  if (!cut) std::ranges::for_each(state_->ends, &End::Renew);
}

void Pipes::Inject(std::span<const std::byte> bytes) {
  End& end = state_->ends.front();
  end.bytes.insert(end.bytes.end(), bytes.begin(), bytes.end());
  end.station.wake();
}

bool Pipes::has_work() const { return std::ranges::any_of(state_->ends, &End::IsReady); }
uint64_t Pipes::bytes_written() const { return state_->bytes_written; }
uint64_t Pipes::breaks() const { return state_->breaks; }
uint64_t Pipes::rejections() const { return state_->rejections; }

}  // namespace freeflow::test
