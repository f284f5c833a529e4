/* Preloaded, it holds up each write of a second thread, so that a main thread that does not wait for it gets ahead. */
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <unistd.h>

int delayed_writes;

ssize_t write(int file, const void *data, size_t size) {
    if (syscall(SYS_gettid) != getpid()) {
        delayed_writes++;
        usleep(100 * 1000);
    }
    return syscall(SYS_write, file, data, size);
}
