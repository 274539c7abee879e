// Preloaded, this fails or stalls the opening and reading of chosen files, in C++ and Python alike.
// It is steered through the file that $FAULTS names, which every process of a test maps.
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

namespace {

enum Call { kOpen = 1, kRead = 2, kList = 4 };

struct Control {
  std::atomic<int64_t> calls;  // which kinds are hit
  std::atomic<int64_t> error;  // an errno; or -1 to stall until it changes; or -2 to take 20 ms
  std::atomic<int64_t> spared, left, per_mille, seen, hits, inside, most_inside;
  char match[256];  // a part of the path
};

Control *Map() {
  const char *name = getenv("FAULTS");
  const int file = name ? syscall(SYS_openat, AT_FDCWD, name, O_RDWR) : -1;
  if (file < 0) return nullptr;
  void *memory = mmap(nullptr, sizeof(Control), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  return static_cast<Control *>(memory);
}

Control *const control = Map();

bool Fails(Call call, const char *path) {
  if (!control || !(control->calls & call) || !strstr(path, control->match)) return false;
  uint64_t mixed = ++control->seen * 0x9E3779B97F4A7C15;
  mixed = (mixed ^ mixed >> 31) * 0xBF58476D1CE4E5B9;
  if (control->spared-- > 0 || int64_t(mixed >> 40) % 1000 >= control->per_mille || control->left-- <= 0)
    return false;
  control->hits++;
  const int64_t error = control->error, inside = ++control->inside;
  if (inside > control->most_inside) control->most_inside = inside;
  if (error == -2) usleep(20000);
  while (error == -1 && control->error == -1) usleep(20000);  // deaf to signals, as a hard mount is
  control->inside--;
  if (error > 0) errno = error;
  return error > 0;
}

bool ReadFails(int file) {
  if (!control || !(control->calls & kRead)) return false;
  char link[64], path[4096] = {};
  snprintf(link, sizeof link, "/proc/self/fd/%d", file);
  return readlink(link, path, sizeof path - 1) > 0 && Fails(kRead, path);
}

}  // namespace

#define REAL(name, type) reinterpret_cast<type>(dlsym(RTLD_NEXT, #name))

#define OPEN(name)                                                      \
  extern "C" int name(const char *path, int flags, ...) {               \
    static const auto real = REAL(name, int (*)(const char *, int, ...)); \
    va_list rest;                                                       \
    va_start(rest, flags);                                              \
    const int mode = va_arg(rest, int);                                 \
    va_end(rest);                                                       \
    return Fails(kOpen, path) ? -1 : real(path, flags, mode);           \
  }
OPEN(open)
OPEN(open64)

#define PREAD(name)                                                                 \
  extern "C" ssize_t name(int file, void *out, size_t size, off_t offset) {         \
    return ReadFails(file) ? -1 : syscall(SYS_pread64, file, out, size, offset);    \
  }
PREAD(pread)
PREAD(pread64)

extern "C" ssize_t read(int file, void *out, size_t size) {
  return ReadFails(file) ? -1 : syscall(SYS_read, file, out, size);
}

// As libc's own does after a failed read, this gives less than was asked for.
extern "C" size_t fread(void *out, size_t size, size_t count, FILE *file) {
  static const auto real = REAL(fread, size_t (*)(void *, size_t, size_t, FILE *));
  return real(out, size, ReadFails(fileno(file)) ? count / 2 : count, file);
}

extern "C" DIR *opendir(const char *path) {
  static const auto real = REAL(opendir, DIR *(*)(const char *));
  return Fails(kList, path) ? nullptr : real(path);
}
