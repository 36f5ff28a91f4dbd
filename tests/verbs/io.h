// Files, and the kernel's ways of pinning memory for I/O.
#pragma once

#include <fcntl.h>
#include <libaio.h>
#include <liburing.h>
#include <unistd.h>

#include <string>

#include "tests/verbs/memory_fixture.h"

namespace freeflow::test {

// On a disk here and in the guest. /tmp is on an overlay in the guest.
inline constexpr const char* kDiskFolder = "/var/tmp";

// A new file that holds a pattern.
class PatternFile {
 public:
  PatternFile(size_t size, uint64_t seed, const std::string& folder = kDiskFolder)
      : path(folder + "/freeflow-test-XXXXXX"), fd(mkstemp(path.data())) {
    std::vector<std::byte> bytes(size);
    FillPattern(bytes, seed);
    Require(write(fd, bytes.data(), size) == std::ssize(bytes), "writing a file");
  }
  PatternFile(const PatternFile&) = delete;
  PatternFile& operator=(const PatternFile&) = delete;
  ~PatternFile() {
    Close();
    unlink(path.c_str());
  }

  void Close() { close(std::exchange(fd, -1)); }
  void BypassCache() const {
    Require(fsync(fd) == 0 && fcntl(fd, F_SETFL, O_DIRECT) == 0, "O_DIRECT");
  }
  bool Has(size_t size, uint64_t seed) const {
    std::vector<std::byte> bytes(size);
    return std::ifstream(path).read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes)) &&
           HasPattern(bytes, seed);
  }

  std::string path;
  int fd;
};

// Has one transfer at a time in flight, at the start of a file.
class AsyncIo {
 public:
  virtual ~AsyncIo() = default;
  virtual void StartRead(int fd, std::span<std::byte> to) = 0;
  // Returns how many bytes it moved, or minus the error.
  virtual int64_t Await() = 0;
};

class Aio : public AsyncIo {
 public:
  Aio() { Require((errno = -io_setup(4, &context_)) == 0, "io_setup"); }
  ~Aio() override { io_destroy(context_); }

  void StartRead(int fd, std::span<std::byte> to) override {
    iocb* request = &request_;
    io_prep_pread(request, fd, to.data(), to.size(), 0);
    Require(io_submit(context_, 1, &request) == 1, "io_submit");
  }
  int64_t Await() override {
    io_event event{};
    int count = 0;
    while ((count = io_getevents(context_, 1, 1, &event, nullptr)) == -EINTR) {
    }
    return count == 1 ? static_cast<int64_t>(event.res) : count;
  }

 private:
  io_context_t context_{};
  iocb request_{};
};

class Uring : public AsyncIo {
 public:
  static bool IsAllowed() {
    io_uring trial{};
    if (io_uring_queue_init(1, &trial, 0) != 0) return false;
    io_uring_queue_exit(&trial);
    return true;
  }

  // `request_flags` is such as IOSQE_ASYNC.
  explicit Uring(unsigned setup_flags = 0, unsigned request_flags = 0)
      : request_flags_(request_flags) {
    Require((errno = -io_uring_queue_init(4, &ring, setup_flags)) == 0, "io_uring_setup");
  }
  // The kernel would unpin only later.
  ~Uring() override {
    Unpin();
    io_uring_queue_exit(&ring);
  }

  void Pin(std::span<std::byte> memory) {
    const iovec buffer{memory.data(), memory.size()};
    Require((errno = -io_uring_register_buffers(&ring, &buffer, 1)) == 0, "fixing a buffer");
  }
  void Unpin() { io_uring_unregister_buffers(&ring); }

  void StartRead(int fd, std::span<std::byte> to) override {
    io_uring_sqe* request = io_uring_get_sqe(&ring);
    io_uring_prep_read(request, fd, to.data(), to.size(), 0);
    io_uring_sqe_set_flags(request, request_flags_);
    io_uring_submit(&ring);
  }
  int64_t Await() override {
    io_uring_cqe* completion = nullptr;
    while (io_uring_wait_cqe(&ring, &completion) == -EINTR) {
    }
    const int result = completion->res;
    io_uring_cqe_seen(&ring, completion);
    return result;
  }

  // Whether the kernel's view of a part of the fixed buffer has that pattern.
  bool Sees(std::span<std::byte> pinned, uint64_t seed) {
    const PatternFile file(0, 0, "/dev/shm");
    io_uring_prep_write_fixed(io_uring_get_sqe(&ring), file.fd, pinned.data(), pinned.size(), 0, 0);
    io_uring_submit(&ring);
    return Await() == std::ssize(pinned) && file.Has(pinned.size(), seed);
  }
  bool Fill(std::span<std::byte> pinned, uint64_t seed) {
    const PatternFile file(pinned.size(), seed, "/dev/shm");
    io_uring_prep_read_fixed(io_uring_get_sqe(&ring), file.fd, pinned.data(), pinned.size(), 0, 0);
    io_uring_submit(&ring);
    return Await() == std::ssize(pinned);
  }

  io_uring ring{};

 private:
  unsigned request_flags_;
};

}  // namespace freeflow::test
