#include "ffl/runtime/heap.h"

#include <array>
#include <cstddef>
#include <cstdlib>
#include <memory_resource>
#include <new>

#include "ffl/runtime/diagnostics.h"
#include "ffl/runtime/locks.h"
#include "ffl/runtime/own_pages.h"

namespace freeflow::ffl {
namespace {

class Pages final : public std::pmr::memory_resource {
  void* do_allocate(size_t bytes, size_t alignment) override {
    void* block = MapOwnPages(bytes);
    if (block == nullptr || alignment > kPageSize) {
      Warn("out of memory or of mappings (vm.max_map_count)");
      std::abort();
    }
    return block;
  }
  void do_deallocate(void* address, size_t bytes, size_t /*alignment*/) override {
    UnmapOwnPages(address, bytes);
  }
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }
};

struct Heap {
  Pages pages;
  std::pmr::unsynchronized_pool_resource pools{{.largest_required_pool_block = kPageSize}, &pages};
};

struct alignas(std::max_align_t) BlockHeader {
  size_t size;
  uint64_t generation;
};

Mutex mutex;
alignas(Heap) std::array<std::byte, sizeof(Heap)> storage;
Heap* heap = nullptr;  // never destroyed: other threads may run on during exit
uint64_t generation = 0;

void* Allocate(size_t size) {
  const std::lock_guard lock(mutex);
  if (heap == nullptr) heap = new (storage.data()) Heap;
  // libstdc++'s pools align a block only as far as its size is aligned.
  size = (size + 2 * sizeof(BlockHeader) - 1) / sizeof(BlockHeader) * sizeof(BlockHeader);
  return new (heap->pools.allocate(size)) BlockHeader{size, generation} + 1;
}

void Free(void* address) {
  if (address == nullptr) return;
  BlockHeader* header = static_cast<BlockHeader*>(address) - 1;
  const std::lock_guard lock(mutex);
  if (header->generation == generation) heap->pools.deallocate(header, header->size);
}

}  // namespace

void RestartHeapInChild() {
  mutex.Reset();
  heap = nullptr;
  ++generation;
}

}  // namespace freeflow::ffl

// exports.map keeps these from the program.
void* operator new(size_t size) { return freeflow::ffl::Allocate(size); }
void operator delete(void* address) noexcept { freeflow::ffl::Free(address); }
void operator delete(void* address, size_t /*size*/) noexcept { freeflow::ffl::Free(address); }
