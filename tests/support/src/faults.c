// Preloaded into a program, this counts the calls that change a file, and stops one of them.
//
//   FAULT       kill (SIGKILL before the call), fail (EIO, once) or unsupported (every fsync)
//   FAULT_AT    which call, from 1
//   FAULT_ALL   if set, all writes count, and not just the first of several in a row to one file
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

static long calls;
static int last_written = -1;

static int is_fault(const char *kind) { return strcmp(getenv("FAULT"), kind) == 0; }

static int fails(const char *call) {
    last_written = -1;
    if (__atomic_add_fetch(&calls, 1, __ATOMIC_SEQ_CST) != atol(getenv("FAULT_AT"))) return 0;
    dprintf(2, "injected a fault at %s\n", call);
    if (is_fault("kill")) raise(SIGKILL);
    errno = EIO;
    return 1;
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int);
    va_end(rest);
    int changes = (flags & O_TRUNC) || ((flags & O_CREAT) && access(path, F_OK) != 0);
    return changes && fails(path) ? -1 : REAL(open64)(path, flags, mode);
}

ssize_t write(int file, const void *bytes, size_t len) {
    struct stat facts;
    if (file > 2 && fstat(file, &facts) == 0 && S_ISREG(facts.st_mode) && facts.st_nlink > 0) {
        if ((file != last_written || getenv("FAULT_ALL")) && fails("write")) return -1;
        last_written = file;
    }
    return REAL(write)(file, bytes, len);
}

// No process can tell whether this has happened, so it is left out for speed.
int fsync(int file) {
    (void)file;
    if (is_fault("unsupported")) {
        errno = ENOTSUP;
        return -1;
    }
    return getenv("FAULT_ALL") && fails("fsync") ? -1 : 0;
}

int rename(const char *from, const char *to) { return fails(to) ? -1 : REAL(rename)(from, to); }

int unlink(const char *path) { return fails(path) ? -1 : REAL(unlink)(path); }

int mkdir(const char *path, mode_t mode) {
    return access(path, F_OK) != 0 && fails(path) ? -1 : REAL(mkdir)(path, mode);
}

int ftruncate64(int file, off64_t len) { return fails("ftruncate") ? -1 : REAL(ftruncate64)(file, len); }
