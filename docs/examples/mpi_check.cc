// Runs each kind of MPI communication at several sizes, and checks every element of the results.
// The buffers are allocated anew each time, so a stale cached registration shows as wrong data.
#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include <cstdint>
#include <cstdio>
#include <vector>

namespace {

using Numbers = std::vector<int64_t>;

int rank = 0;
int ranks = 0;
int64_t round_number = 0;

// What `from` has for `to` in this round.
Numbers Message(int from, int to, int count) {
  Numbers numbers(count);
  for (int64_t i = 0; i < count; ++i)
    numbers[i] = (((i * 1000) + round_number) * 100 + from) * 100 + to;
  return numbers;
}

Numbers SumOfAll(int count) {
  Numbers sum(count);
  for (int from = 0; from < ranks; ++from) {
    const Numbers part = Message(from, 0, count);
    for (int i = 0; i < count; ++i) sum[i] += part[i];
  }
  return sum;
}

int Next() { return (rank + 1) % ranks; }
int Previous() { return (rank + ranks - 1) % ranks; }

bool PointToPoint(int count) {
  Numbers got(count);
  MPI_Sendrecv(Message(rank, Next(), count).data(), count, MPI_INT64_T, Next(), 0, got.data(),
               count, MPI_INT64_T, Previous(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  return got == Message(Previous(), rank, count);
}

bool Broadcast(int count) {
  Numbers numbers = Message(rank, 0, count);
  MPI_Bcast(numbers.data(), count, MPI_INT64_T, ranks - 1, MPI_COMM_WORLD);
  return numbers == Message(ranks - 1, 0, count);
}

bool Reduce(int count) {
  Numbers sum(count);
  MPI_Reduce(Message(rank, 0, count).data(), sum.data(), count, MPI_INT64_T, MPI_SUM, 0,
             MPI_COMM_WORLD);
  return rank != 0 || sum == SumOfAll(count);
}

bool AllReduce(int count) {
  Numbers sum(count);
  MPI_Allreduce(Message(rank, 0, count).data(), sum.data(), count, MPI_INT64_T, MPI_SUM,
                MPI_COMM_WORLD);
  return sum == SumOfAll(count);
}

bool AllToAll(int count) {
  Numbers out;
  Numbers expected;
  for (int other = 0; other < ranks; ++other) {
    const Numbers sent = Message(rank, other, count);
    const Numbers due = Message(other, rank, count);
    out.insert(out.end(), sent.begin(), sent.end());
    expected.insert(expected.end(), due.begin(), due.end());
  }
  Numbers got(out.size());
  MPI_Alltoall(out.data(), count, MPI_INT64_T, got.data(), count, MPI_INT64_T, MPI_COMM_WORLD);
  return got == expected;
}

// Puts into the next rank's window, gets from the previous one's, and adds up in the first one's.
bool OneSided(int count) {
  Numbers exposed(count);
  Numbers fetched(count);
  const Numbers put = Message(rank, Next(), count);
  const Numbers added = Message(rank, 0, count);
  MPI_Win window = MPI_WIN_NULL;
  MPI_Win_create(exposed.data(), count * MPI_Aint{sizeof(int64_t)}, sizeof(int64_t), MPI_INFO_NULL,
                 MPI_COMM_WORLD, &window);
  MPI_Win_fence(0, window);
  MPI_Put(put.data(), count, MPI_INT64_T, Next(), 0, count, MPI_INT64_T, window);
  MPI_Win_fence(0, window);
  MPI_Get(fetched.data(), count, MPI_INT64_T, Previous(), 0, count, MPI_INT64_T, window);
  MPI_Win_fence(0, window);
  const bool moved = exposed == Message(Previous(), rank, count) &&
                     fetched == Message((Previous() + ranks - 1) % ranks, Previous(), count);
  exposed.assign(count, 0);
  MPI_Win_fence(0, window);
  MPI_Accumulate(added.data(), count, MPI_INT64_T, 0, 0, count, MPI_INT64_T, MPI_SUM, window);
  MPI_Win_fence(0, window);
  MPI_Win_free(&window);
  return moved && (rank != 0 || exposed == SumOfAll(count));
}

bool Check(const char* name, bool (*run)(int count)) {
  int right = 1;
  for (const int count : {1, 1000, 131072, 131072}) {
    ++round_number;
    if (!run(count)) right = 0;
  }
  MPI_Allreduce(MPI_IN_PLACE, &right, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
  if (rank == 0) std::printf("%s on %d ranks: %s\n", name, ranks, right != 0 ? "right" : "WRONG");
  return right != 0;
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const bool right = Check("point-to-point", PointToPoint) && Check("broadcast", Broadcast) &&
                     Check("reduce", Reduce) && Check("all-reduce", AllReduce) &&
                     Check("all-to-all", AllToAll) && Check("one-sided", OneSided);
  MPI_Finalize();
  return right ? 0 : 1;
}
