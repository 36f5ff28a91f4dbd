// The thread that plays the cards of one process. All else is called with mutex() held.
#pragma once

#include <list>
#include <mutex>

#include "tests/mlx5/card/wire.h"

namespace freeflow::model {

// A doorbell page has two registers for QPs. Each has two halves, which the provider uses in turn.
inline constexpr uint32_t kRegistersPerPage = 2;
inline constexpr uint32_t kRegisterBytes = 512;

class Engine {
 public:
  explicit Engine(const std::filesystem::path& fabric);

  std::mutex& mutex() { return mutex_; }
  Wire& wire() { return wire_; }

  Context& Open(const std::filesystem::path& card);
  void Close(Context& context);
  // Takes in what the test has done to the cards.
  void Refresh();
  // Takes what has been written to the context's doorbell pages. Nothing else starts a send.
  void ReadDoorbells(Context& context);
  // The QP may have something to do.
  void Wake(const Qp& qp);

 private:
  using QpName = std::pair<Card*, uint32_t>;

  void Ring(Qp& qp);
  Qp* Find(const QpName& name);
  void Deliver(Card* card, const Packet& packet, Clock::time_point now);
  // Returns when it next has to run.
  Clock::time_point Step();
  [[noreturn]] void Run();

  std::mutex mutex_;
  Wire wire_;
  int wake_;
  int changes_;
  std::list<Context> contexts_;
  std::set<QpName> ready_;
  std::map<QpName, Clock::time_point> timers_;
};

}  // namespace freeflow::model
