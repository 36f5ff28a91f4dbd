// What registering costs. `registration time|memory MEBIBYTES`, or `registration same|fresh ROUNDS`
#include <sys/mman.h>
#include <sys/resource.h>

#include <chrono>
#include <cstring>
#include <fstream>
#include <future>
#include <iostream>
#include <string>
#include <thread>

#include "tests/verbs/endpoint.h"

namespace freeflow::test {
namespace {

std::span<std::byte> Allocate(size_t size) {
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  Require(memory != MAP_FAILED, "mmap");
  return {static_cast<std::byte*>(memory), size};
}

double Milliseconds(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

int64_t BytesWritten() {
  std::ifstream file("/proc/self/io");
  std::string word;
  while (file >> word && word != "wchar:") {
  }
  int64_t bytes = 0;
  Require(static_cast<bool>(file >> bytes), "reading /proc/self/io");
  return bytes;
}

int64_t PageFaults() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_minflt;
}

// Prints the milliseconds to allocate and copy, to register, and to register again inside; then the
// bytes that the last of those wrote to a file or faulted in.
void Time(const Device& device, std::span<std::byte> memory) {
  std::span<std::byte> copy;
  double copying = 0;
  // The first round also pays for a hypervisor's own faults, which registration would then be
  // spared.
  for (int round = 0; round < 2; ++round) {
    copying = Milliseconds([&] {
      copy = Allocate(memory.size());
      std::memcpy(copy.data(), memory.data(), memory.size());
    });
    munmap(copy.data(), copy.size());
  }
  std::cout << copying;
  Owned<ibv_mr> outer;
  Owned<ibv_mr> inner;
  std::cout << ' ' << Milliseconds([&] { outer = device.Register(memory); });
  const int64_t written = BytesWritten();
  const int64_t faults = PageFaults();
  std::cout << ' ' << Milliseconds([&] { inner = device.Register(memory.subspan(1)); });
  const int64_t touched = (PageFaults() - faults) * 4096;
  std::cout << ' ' << std::max(BytesWritten() - written, touched) << '\n';
}

// Says when it is about to register and when it has, for a caller that watches the machine's
// memory.
void Memory(const Device& device, std::span<std::byte> memory) {
  std::cout << "resident\n" << std::flush;
  std::cin.get();
  [[maybe_unused]] const Owned<ibv_mr> region = device.Register(memory);
  std::cout << "registered\n" << std::flush;
  std::_Exit(std::cin.get() == EOF ? 0 : 1);
}

// Prints the microseconds to register and deregister 64 KiB, beside 16 idle threads.
void Loop(const Device& device, bool is_fresh_each_time, size_t rounds) {
  constexpr size_t kBytes = 64 << 10;
  std::promise<void> end;
  std::vector<std::jthread> threads(16);
  const std::shared_future<void> ended = end.get_future();
  for (std::jthread& thread : threads) thread = std::jthread([ended] { ended.wait(); });
  const std::span<std::byte> memory = Allocate(kBytes * (is_fresh_each_time ? rounds : 1));
  std::memset(memory.data(), 1, memory.size());
  const double milliseconds = Milliseconds([&] {
    for (size_t i = 0; i < rounds; ++i)
      device.Register(memory.subspan(is_fresh_each_time ? i * kBytes : 0, kBytes));
  });
  std::cout << milliseconds * 1000 / static_cast<double>(rounds) << '\n';
  end.set_value();
}

}  // namespace
}  // namespace freeflow::test

int main(int argc, char** argv) {
  namespace test = freeflow::test;
  if (argc != 3) return 2;
  const test::Device device;
  const std::string_view mode = argv[1];
  if (mode == "same" || mode == "fresh") {
    test::Loop(device, mode == "fresh", std::stoull(argv[2]));
    return 0;
  }
  const std::span<std::byte> memory = test::Allocate(std::stoull(argv[2]) << 20);
  std::memset(memory.data(), 1, memory.size());
  (mode == "time" ? test::Time : test::Memory)(device, memory);
}
