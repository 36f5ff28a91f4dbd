// Keeps process_vm_writev() from another process away from pages that are moving, since its bytes
// would go to the old ones. Both sides run this library, and lock the target's folder in /proc.
#pragma once

#include <cstdint>

namespace freeflow::ffl {

class RemoteWriteLock {
 public:
  // For the writer. It waits for a move, however long that takes.
  static RemoteWriteLock ToWriteTo(int process);
  // For the process whose pages move. It waits for the writers until the deadline.
  static RemoteWriteLock ToMove(int64_t deadline);
  RemoteWriteLock(const RemoteWriteLock&) = delete;
  RemoteWriteLock& operator=(const RemoteWriteLock&) = delete;
  ~RemoteWriteLock();

  bool timed_out() const { return timed_out_; }

 private:
  RemoteWriteLock(int64_t folder, bool timed_out) : folder_(folder), timed_out_(timed_out) {}

  int64_t folder_;
  bool timed_out_;
};

}  // namespace freeflow::ffl
