// Reuses output batches once their last holder lets go. A fresh allocation of this size comes
// straight from the kernel, and faulting its pages in costs more than cutting the tiles.
#pragma once

#include <sys/mman.h>

#include <memory>
#include <mutex>
#include <new>
#include <vector>

namespace jigsaw {

class BufferPool : public std::enable_shared_from_this<BufferPool> {
 public:
  explicit BufferPool(size_t bytes) : bytes_(bytes) {}

  ~BufferPool() {
    for (void *buffer : spare_) munmap(buffer, bytes_);
  }

  size_t bytes() const { return bytes_; }

  // The buffer may outlive the pool.
  std::shared_ptr<void> Take() {
    return {Find(), [pool = weak_from_this(), bytes = bytes_](void *buffer) {
              auto alive = pool.lock();
              if (!alive || !alive->Keep(buffer)) munmap(buffer, bytes);
            }};
  }

 private:
  static constexpr size_t kMostSpare = 4;

  void *Find() {
    std::lock_guard<std::mutex> lock(mutex_);
    if (!spare_.empty()) {
      void *buffer = spare_.back();
      spare_.pop_back();
      return buffer;
    }
    void *buffer = mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (buffer == MAP_FAILED) throw std::bad_alloc();
    madvise(buffer, bytes_, MADV_HUGEPAGE);
    return buffer;
  }

  bool Keep(void *buffer) {
    std::lock_guard<std::mutex> lock(mutex_);
    if (spare_.size() >= kMostSpare) return false;
    spare_.push_back(buffer);
    return true;
  }

  const size_t bytes_;
  std::mutex mutex_;
  std::vector<void *> spare_;
};

}  // namespace jigsaw
