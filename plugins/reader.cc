// Reads a batch of files and checks their headers in one call, so that reading never contends for
// the GIL with the training step. A plain C interface for ctypes; no DALI.
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <string>
#include <thread>
#include <vector>

#include "cache_entry.h"
#include "jpeg_header.h"

namespace {

struct Request {
  int64_t name, offset, length;  // a position in `names`; a length of -1 is the whole file
  int64_t size, modified, changed;  // what the file must still have; a size of -1 for no check
};

struct Result {
  int64_t address, size, height, width, orientation, grey;  // the address is 0 where nothing was read
};

struct Arena {
  uint8_t *data;
  int64_t capacity;
  std::atomic<int64_t> used{0};
};

bool ReadFully(int file, uint8_t *out, int64_t size, int64_t offset) {
  for (int64_t done = 0; done < size;) {
    ssize_t got = pread(file, out + done, size - done, offset + done);
    if (got == 0 || (got < 0 && errno != EINTR)) return false;
    if (got > 0) done += got;
  }
  return true;
}

bool IsUnchanged(int file, Request request) {
  auto nanoseconds = [](timespec time) { return time.tv_sec * int64_t{1000000000} + time.tv_nsec; };
  struct stat now;
  return request.size < 0 ||
         (fstat(file, &now) == 0 && now.st_size == request.size &&
          nanoseconds(now.st_mtim) == request.modified && nanoseconds(now.st_ctim) == request.changed);
}

// A failure is not described here: Python reads that file again and reports what it meets.
Result ReadOne(const char *path, Request request, bool is_entry, Arena &arena) {
  Result result{};
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);  // O_NONBLOCK: a pipe must not hang us
  if (file < 0) return result;
  struct stat status;
  result.size = request.length >= 0 ? request.length : fstat(file, &status) == 0 ? status.st_size : 0;
  int64_t start = arena.used.fetch_add(result.size);
  if (result.size > 0 && start + result.size <= arena.capacity &&
      ReadFully(file, arena.data + start, result.size, request.offset) && IsUnchanged(file, request)) {
    const jigsaw::Header header = is_entry ? jigsaw::CheckEntry(arena.data + start, result.size, path)
                                           : jigsaw::CheckJpeg(arena.data + start, result.size);
    result = {reinterpret_cast<int64_t>(arena.data + start), result.size, header.height,
              header.width, header.orientation, header.grey};
  }
  close(file);
  return result;
}

}  // namespace

// For files that are in memory already. `headers` gets the four fields of each one's Header.
extern "C" __attribute__((visibility("default"))) void jigsaw_check(
    const uint8_t *const *files, const int64_t *lengths, int64_t count, int64_t *headers) {
  for (int64_t i = 0; i < count; i++) {
    const auto found = files[i] ? jigsaw::CheckJpeg(files[i], lengths[i]) : jigsaw::Header{};
    headers[4 * i] = found.height;
    headers[4 * i + 1] = found.width;
    headers[4 * i + 2] = found.orientation;
    headers[4 * i + 3] = found.grey;
  }
}

extern "C" __attribute__((visibility("default"))) void jigsaw_sum(const uint8_t *data, int64_t words,
                                                                  jigsaw::Sums *sums) {
  *sums = jigsaw::SumWords(data, words);
}

// Reads from the page cache are quickest on one thread. Helpers start only once reads prove slow,
// and then hide the latency of a disk or a network.
extern "C" __attribute__((visibility("default"))) void jigsaw_read(
    const char *root, const char *names, const Request *requests, int64_t count, uint8_t *data,
    int64_t capacity, int64_t most_threads, int64_t are_cache_entries, Result *results) {
  using Clock = std::chrono::steady_clock;
  constexpr auto kSlowRead = std::chrono::microseconds(300);
  Arena arena{data, capacity};
  std::atomic<int64_t> next{0};
  auto read_next = [&] {
    int64_t i = next++;
    if (i >= count) return false;
    const char *name = names + requests[i].name;
    *static_cast<volatile int64_t *>(&results[i].size) = -1;  // the watchdog names such files
    const std::string path = name[0] == '/' ? name : root + std::string(name);
    results[i] = ReadOne(path.c_str(), requests[i], are_cache_entries, arena);
    return true;
  };

  std::vector<std::thread> helpers;
  int slow_in_a_row = 0;  // one slow read may only mean that this thread was preempted
  for (auto before = Clock::now(); read_next(); before = Clock::now()) {
    slow_in_a_row = Clock::now() - before > kSlowRead ? slow_in_a_row + 1 : 0;
    if (slow_in_a_row < 2 || !helpers.empty()) continue;
    try {
      for (int64_t i = 1; i < most_threads && next < count; i++)
        helpers.emplace_back([&] {
          while (read_next()) {
          }
        });
    } catch (const std::system_error &) {  // no more threads to be had: go on with those there are
    }
  }
  for (auto &helper : helpers) helper.join();
}
