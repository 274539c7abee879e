// Preloaded, this makes each open of a path with "slow_storage/" in it take 10 ms, as on a network.
#include <dlfcn.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

static int Open(const char *symbol, const char *path, int flags, int mode) {
  if (strstr(path, "slow_storage/")) usleep(10000);
  return reinterpret_cast<int (*)(const char *, int, ...)>(dlsym(RTLD_NEXT, symbol))(path, flags, mode);
}

#define SLOW(name)                                        \
  extern "C" int name(const char *path, int flags, ...) { \
    va_list rest;                                         \
    va_start(rest, flags);                                \
    int mode = va_arg(rest, int);                         \
    va_end(rest);                                         \
    return Open(#name, path, flags, mode);                \
  }

SLOW(open)
SLOW(open64)
