// Just enough of CUDA to run a kernel's own source on the host: a real thread for each thread of a
// block, a barrier for __syncthreads, and one block at a time, so shared memory can be static.
#pragma once

#include <pthread.h>

#include <thread>
#include <vector>

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads, blocks)

struct Index {
  unsigned x;
};

inline thread_local Index threadIdx, blockIdx;
// Two in turn. With one, ThreadSanitizer takes a thread that wakes late to come after those that
// are already at the next barrier, and misses their races with it.
inline pthread_barrier_t block_barriers[2];
inline thread_local unsigned barriers_passed;

inline void __syncthreads() { pthread_barrier_wait(&block_barriers[barriers_passed++ % 2]); }

template <typename Kernel>
void Launch(unsigned blocks, unsigned block_size, Kernel kernel) {
  pthread_barrier_t between_blocks;
  for (auto &barrier : block_barriers) pthread_barrier_init(&barrier, nullptr, block_size);
  pthread_barrier_init(&between_blocks, nullptr, block_size);
  std::vector<std::thread> threads;
  for (unsigned thread = 0; thread < block_size; thread++) {
    threads.emplace_back([&, thread] {
      threadIdx = {thread};
      for (blockIdx = {0}; blockIdx.x < blocks; blockIdx.x++) {
        kernel();
        pthread_barrier_wait(&between_blocks);
      }
    });
  }
  for (auto &thread : threads) thread.join();
  for (auto &barrier : block_barriers) pthread_barrier_destroy(&barrier);
  pthread_barrier_destroy(&between_blocks);
}
