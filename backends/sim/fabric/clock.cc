#include "backends/sim/fabric/clock.h"

#include <ns3/event-impl.h>
#include <ns3/simulator.h>

#include <algorithm>
#include <utility>

namespace freeflow::roce {

// One event is scheduled again and again. ns-3 cannot move an event cheaply, so those for a time
// that no longer holds are left to pass.
class Alarm::Event final : public ns3::EventImpl {
 public:
  explicit Event(Alarm& alarm) : alarm_(alarm) {}

 private:
  void Notify() override {
    const Picos now(ns3::Simulator::Now().GetTimeStep());
    if (now != alarm_.due_) return;
    alarm_.clock_.now_ = now;
    alarm_.Unset();
    alarm_.ring_();
  }

  Alarm& alarm_;
};

Alarm::Alarm(Clock& clock, std::function<void()> ring)
    : clock_(clock), ring_(std::move(ring)), event_(new Event(*this)) {}

Alarm::~Alarm() {
  Unset();
  event_->Cancel();
  event_->Unref();
}

void Alarm::Unset() { clock_.alarms_set_ -= std::exchange(due_, kNoTime) != kNoTime; }

void Alarm::Schedule(Picos at) {
  at = std::max(at, clock_.now_);
  if (at == due_) return;
  clock_.alarms_set_ += std::exchange(due_, at) == kNoTime;
  event_->Ref();
  ns3::Simulator::ScheduleWithContext(ns3::Simulator::NO_CONTEXT,
                                      ns3::TimeStep((at - clock_.now_).count()), event_);
}

Clock::Clock() {
  if (ns3::Time::GetResolution() != ns3::Time::PS) ns3::Time::SetResolution(ns3::Time::PS);
  ns3::Simulator::SetScheduler(ns3::ObjectFactory("ns3::PriorityQueueScheduler"));
}

Clock::~Clock() { ns3::Simulator::Destroy(); }

void Clock::RunUntil(Picos end) {
  end_.Set(end);
  running_ = true;
  ns3::Simulator::Run();
  end_.Unset();
}

void Clock::CatchUp() { now_ = Picos(ns3::Simulator::Now().GetTimeStep()); }

void Clock::Interrupt() {
  if (std::exchange(running_, false)) ns3::Simulator::Stop();
}

}  // namespace freeflow::roce
