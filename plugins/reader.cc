// Reads, looks at or writes a batch of files in one call, so that it never contends for the GIL
// with the training step. A plain C interface for ctypes; no DALI.
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <string>
#include <thread>
#include <vector>

#include "cache_entry.h"
#include "png_header.h"

namespace {

struct Request {
  int64_t name, offset, length;  // a position in `names`; a length of -1 is the whole file
  int64_t size, modified, changed;  // what the file must still have; a size of -1 for no check
};

struct Fields {  // of a Header
  int64_t height, width, orientation, grey, tag;
};

struct Result {
  int64_t address, size;  // the address is 0 where nothing was read
  Fields header;
};

struct Entry {
  int64_t name, address, height, width, grey, tag;
};

enum Check : int64_t { kJpeg, kPngToo, kCacheEntry };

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

int64_t Nanoseconds(timespec time) { return time.tv_sec * int64_t{1000000000} + time.tv_nsec; }

bool IsUnchanged(int file, Request request) {
  struct stat now;
  return request.size < 0 ||
         (fstat(file, &now) == 0 && now.st_size == request.size &&
          Nanoseconds(now.st_mtim) == request.modified && Nanoseconds(now.st_ctim) == request.changed);
}

Fields CheckHeader(const uint8_t *data, int64_t size, Check check) {
  auto found = check == kCacheEntry ? jigsaw::CheckEntry(data, size) : jigsaw::CheckJpeg(data, size);
  if (check == kPngToo && !found.height) found = jigsaw::CheckPng(data, size);
  return {found.height, found.width, found.orientation, found.grey, found.tag};
}

// A failure is not described here: Python reads that file again and reports what it meets.
Result ReadOne(const char *path, Request request, Check check, Arena &arena) {
  Result result{};
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);  // O_NONBLOCK: a pipe must not hang us
  if (file < 0) return result;
  struct stat status;
  result.size = request.length >= 0 ? request.length : fstat(file, &status) == 0 ? status.st_size : 0;
  int64_t start = arena.used.fetch_add(result.size);
  if (result.size > 0 && start + result.size <= arena.capacity &&
      ReadFully(file, arena.data + start, result.size, request.offset) && IsUnchanged(file, request)) {
    result.address = reinterpret_cast<int64_t>(arena.data + start);
    result.header = CheckHeader(arena.data + start, result.size, check);
  }
  close(file);
  return result;
}

// Over any file that is there, whole or not. Returns errno, or 0.
int WriteOne(const std::string &path, const Entry &entry) {
  constexpr int kFlags = O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC;
  int file = open(path.c_str(), kFlags, 0600);
  if (file < 0 && errno == ENOENT) {
    mkdir(path.substr(0, path.rfind('/')).c_str(), 0700);
    file = open(path.c_str(), kFlags, 0600);
  }
  if (file < 0) return errno;
  auto *pixels = reinterpret_cast<uint8_t *>(entry.address);
  const size_t size = 3 * entry.height * entry.width;
  jigsaw::EntryHeader header{jigsaw::SumPixels(pixels, size), entry.tag, uint32_t(entry.height),
                             uint32_t(entry.width), uint32_t(entry.grey), {}};
  uint8_t zeros[64] = {};
  const iovec parts[] = {{&header, sizeof header}, {pixels, size}, {zeros, -size % 64}};
  const ssize_t total = sizeof header + size + -size % 64, written = writev(file, parts, 3);
  int error = written < 0 ? errno : written < total ? ENOSPC : 0;
  if (!error && lseek(file, 0, SEEK_END) > total && ftruncate(file, total) != 0) error = errno;
  return close(file) != 0 && !error ? errno : error;
}

std::string PathOf(const char *root, const char *name) {
  return name[0] == '/' ? name : root + std::string(name);
}

// Work in the page cache is quickest on one thread. Helpers start only once files prove slow, and
// then hide the latency of a disk or a network.
template <typename Work>
void ForEachFile(int64_t count, int64_t most_threads, Work work) {
  using Clock = std::chrono::steady_clock;
  constexpr auto kSlow = std::chrono::microseconds(300);
  std::atomic<int64_t> next{0};
  auto do_next = [&] {
    const int64_t i = next++;
    if (i < count) work(i);
    return i < count;
  };

  std::vector<std::thread> helpers;
  int slow_in_a_row = 0;  // one slow file may only mean that this thread was preempted
  for (auto before = Clock::now(); do_next(); before = Clock::now()) {
    slow_in_a_row = Clock::now() - before > kSlow ? slow_in_a_row + 1 : 0;
    if (slow_in_a_row < 2 || !helpers.empty()) continue;
    try {
      for (int64_t i = 1; i < most_threads && next < count; i++)
        helpers.emplace_back([&] {
          while (do_next()) {
          }
        });
    } catch (const std::system_error &) {  // no more threads to be had: go on with those there are
    }
  }
  for (auto &helper : helpers) helper.join();
}

}  // namespace

#define JIGSAW_EXPORT extern "C" __attribute__((visibility("default")))

// For files that are in memory already.
JIGSAW_EXPORT void jigsaw_check(const uint8_t *const *files, const int64_t *lengths, int64_t count,
                                Check check, Fields *headers) {
  for (int64_t i = 0; i < count; i++)
    if (files[i]) headers[i] = CheckHeader(files[i], lengths[i], check);
}

JIGSAW_EXPORT void jigsaw_read(const char *root, const char *names, const Request *requests,
                               int64_t count, uint8_t *data, int64_t capacity, int64_t most_threads,
                               Check check, Result *results) {
  Arena arena{data, capacity};
  ForEachFile(count, most_threads, [&](int64_t i) {
    *static_cast<volatile int64_t *>(&results[i].size) = -1;  // the watchdog names such files
    results[i] = ReadOne(PathOf(root, names + requests[i].name).c_str(), requests[i], check, arena);
  });
}

// Each file's real path in `width` bytes, and its size, two times and inode. A missing file's are
// left as they are, and where the path does not fit, the size is -1.
JIGSAW_EXPORT void jigsaw_stat(const char *root, const char *names, const int64_t *starts,
                               int64_t count, int64_t most_threads, int64_t width, char *real_paths,
                               std::array<int64_t, 4> *versions) {
  ForEachFile(count, most_threads, [&](int64_t i) {
    const std::string path = PathOf(root, names + starts[i]);
    struct stat status;
    char real[PATH_MAX];
    if (stat(path.c_str(), &status) != 0 || !realpath(path.c_str(), real)) return;
    const int64_t length = strlen(real);
    versions[i] = {length <= width ? status.st_size : -1, Nanoseconds(status.st_mtim),
                   Nanoseconds(status.st_ctim), static_cast<int64_t>(status.st_ino & INT64_MAX)};
    memcpy(real_paths + i * width, real, std::min(length, width));
  });
}

JIGSAW_EXPORT void jigsaw_write(const char *root, const char *names, const Entry *entries,
                                int64_t count, int64_t most_threads, int64_t *errors) {
  ForEachFile(count, most_threads, [&](int64_t i) {
    errors[i] = WriteOne(PathOf(root, names + entries[i].name), entries[i]);
  });
}
