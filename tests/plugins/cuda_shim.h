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
inline pthread_barrier_t block_barrier;

inline void __syncthreads() { pthread_barrier_wait(&block_barrier); }

template <typename Kernel>
void Launch(unsigned blocks, unsigned block_size, Kernel kernel) {
  pthread_barrier_t between_blocks;
  pthread_barrier_init(&block_barrier, nullptr, block_size);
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
  pthread_barrier_destroy(&block_barrier);
  pthread_barrier_destroy(&between_blocks);
}
