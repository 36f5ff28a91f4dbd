// Waits for something that gives no signal.
#pragma once

#include <chrono>
#include <functional>
#include <thread>

namespace freeflow::cli {

// False if `timeout` runs out first.
inline bool WaitUntil(std::chrono::seconds timeout, const std::function<bool()>& condition) {
  const auto start = std::chrono::steady_clock::now();
  while (!condition()) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > timeout) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1) + waited / 20);
  }
  return true;
}

}  // namespace freeflow::cli
