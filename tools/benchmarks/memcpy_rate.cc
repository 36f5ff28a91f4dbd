// The peer of large writes: one thread's memcpy between the same two buffers, again and again, as
// perftest has it. `memcpy_rate BYTES` prints Gbit/s.
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <memory>

int main(int argc, char** argv) {
  using Clock = std::chrono::steady_clock;
  constexpr size_t kPage = 4096;
  const size_t size = argc == 2 ? std::strtoull(argv[1], nullptr, 10) : 0;
  if (size == 0 || size % kPage != 0) {
    std::cerr << "usage: memcpy_rate BYTES, a multiple of 4096\n";
    return 2;
  }
  const std::unique_ptr<void, void (*)(void*)> from(std::aligned_alloc(kPage, size), std::free);
  const std::unique_ptr<void, void (*)(void*)> to(std::aligned_alloc(kPage, size), std::free);
  std::memset(from.get(), 1, size);
  std::memset(to.get(), 2, size);

  double bits = 0;
  const Clock::time_point start = Clock::now();
  std::chrono::duration<double, std::nano> elapsed{};
  for (; elapsed < std::chrono::seconds(1); elapsed = Clock::now() - start) {
    for (int i = 0; i < 64; ++i) {
      std::memcpy(to.get(), from.get(), size);
      asm volatile("" : : "r"(to.get()) : "memory");
      bits += 8.0 * static_cast<double>(size);
    }
  }
  std::cout << bits / elapsed.count() << '\n';
}
