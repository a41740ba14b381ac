/* Whole small files. Whatever is out of the ordinary is left to Python, which can explain it. */
#define _POSIX_C_SOURCE 200809L
#include "native.h"

#ifdef _WIN32

int64_t regular_file_size(const char *path) { return (void)path, -1; }

bool read_whole_file(const char *path, char *into, size_t size) {
    return (void)path, (void)into, (void)size, false;
}

#else
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

int64_t regular_file_size(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : -1;
}

bool read_whole_file(const char *path, char *into, size_t size) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return false;
    struct stat status;
    bool is_whole = fstat(descriptor, &status) == 0 && status.st_size == (off_t)size &&
                    read(descriptor, into, size) == (ssize_t)size;
    close(descriptor);
    return is_whole;
}

#endif
