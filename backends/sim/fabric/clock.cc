#include "backends/sim/fabric/clock.h"

#include <ns3/simulator.h>

#include <algorithm>
#include <utility>

namespace freeflow::roce {

Alarm::Alarm(Clock& clock, std::function<void()> ring) : clock_(clock), ring_(std::move(ring)) {
  if (clock.free_slots_.empty()) {
    clock.free_slots_.push_back(clock.slots_.size());
    clock.slots_.emplace_back();
  }
  slot_ = clock.free_slots_.back();
  clock.free_slots_.pop_back();
  clock.slots_[slot_] = this;
}

Alarm::~Alarm() {
  Unset();
  clock_.slots_[slot_] = nullptr;
  clock_.free_slots_.push_back(slot_);
}

void Alarm::Unset() {
  clock_.alarms_set_ -= std::exchange(due_, kNoTime) != kNoTime;
  order_ = 0;
}

void Alarm::Schedule(Picos at) {
  at = std::max(at, clock_.now_);
  if (at == due_) return;
  clock_.alarms_set_ += std::exchange(due_, at) == kNoTime;
  clock_.queue_.push({at, order_ = ++clock_.last_order_, slot_});
  if (at < clock_.ns3_runs_until_) ns3::Simulator::Stop();
}

Clock::Clock() {
  if (ns3::Time::GetResolution() != ns3::Time::PS) ns3::Time::SetResolution(ns3::Time::PS);
}

Clock::~Clock() { ns3::Simulator::Destroy(); }

void Clock::RunUntil(Picos end) {
  end_.Set(end);
  for (running_ = true; running_ && !queue_.empty();) {
    if (has_joined_ns3_ && (!RunNs3Until(queue_.top().at) || !running_)) continue;
    const Entry next = queue_.top();
    queue_.pop();
    Alarm* alarm = slots_[next.slot];
    if (alarm == nullptr || alarm->order_ != next.order) continue;
    now_ = next.at;
    alarm->Unset();
    alarm->ring_();
  }
  end_.Unset();
}

void Clock::Interrupt() {
  running_ = false;
  if (ns3_runs_until_ != Picos::min()) ns3::Simulator::Stop();
}

bool Clock::RunNs3Until(Picos end) {
  if (end == Picos(ns3::Simulator::Now().GetTimeStep())) return true;
  // Stop(delay) cannot be taken back, and each one left over would interrupt a later run.
  const ns3::EventId stop =
      ns3::Simulator::Schedule(ns3::TimeStep(end.count()) - ns3::Simulator::Now(),
                               static_cast<void (*)()>(&ns3::Simulator::Stop));
  ns3_runs_until_ = end;
  ns3::Simulator::Run();
  ns3::Simulator::Remove(stop);
  ns3_runs_until_ = Picos::min();
  CatchUp();
  return now_ == end;
}

void Clock::JoinNs3() {
  has_joined_ns3_ = true;
  RunNs3Until(now_);
}

void Clock::CatchUp() { now_ = Picos(ns3::Simulator::Now().GetTimeStep()); }

}  // namespace freeflow::roce
