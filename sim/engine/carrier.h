// An open connection, of whichever kind. It carries its flows in the order of their starts.
#pragma once

#include <cerrno>
#include <cstdint>
#include <string_view>

namespace freeflow::sim {

// What has become of a flow. A failed completion gives its status's name instead.
namespace outcome {
inline constexpr std::string_view kWaiting = "waiting";
inline constexpr std::string_view kRunning = "running";
inline constexpr std::string_view kFinished = "finished";
inline constexpr std::string_view kStopped = "stopped";      // by its workload's `stop`
inline constexpr std::string_view kDenied = "denied";        // by the rules
inline constexpr std::string_view kRefused = "refused";      // by a quota or a limit
inline constexpr std::string_view kAbandoned = "abandoned";  // the one that it follows has failed
inline constexpr std::string_view kCorrupt = "corrupt";      // wrong bytes or completions have come
inline constexpr std::string_view kReset = "reset";          // TCP has given up

// Of a control request.
inline std::string_view OfError(int error) { return error == EACCES ? kDenied : kRefused; }
}  // namespace outcome

class Carrier {
 public:
  class Listener {
   public:
    // It may call Add() and Close().
    virtual void OnFlowEnded(uint32_t flow, std::string_view how) = 0;
    // The carrier may be destroyed in a later event.
    virtual void OnClosed(uint32_t connection) = 0;
    // For bytes that no NIC has placed.
    virtual void OnPayload(uint32_t connection, uint64_t bytes) = 0;

   protected:
    ~Listener() = default;
  };

  virtual ~Carrier() = default;

  virtual void Add(uint32_t flow) = 0;
  // The flows that it has, or gets from now on, end so.
  virtual void Close(std::string_view how) = 0;
  // `cookie` is twice the connection's index, or one more.
  virtual void OnCompletions(uint64_t /*cookie*/) {}
};

}  // namespace freeflow::sim
