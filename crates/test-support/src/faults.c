/* Preloaded into the gateway by the tests, to make its system calls fail and its clock step.
 *
 * Faults that come and go are switched in a shared file, which FAULT_SWITCHES names. The others are variables:
 *   FAULT_URING_ERRNO   io_uring_setup fails with this, after FAULT_URING_AFTER calls that work
 *   FAULT_SYNCS_PASSED  the switches leave this many syncs alone, from the first
 *   FAULT_SEND_BUFFER   accepted sockets get a send buffer of this size
 *   FAULT_HOARD         this many descriptors are taken before main
 *   FAULT_CPUS          a mask of the CPUs that seem to be allowed; pins are logged and not made
 *   FAULT_ROOT          a folder that stands in for /proc/self/cgroup and /sys/fs/cgroup
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define REAL(name) ({ static typeof(name) *real; real ? real : (real = dlsym(RTLD_NEXT, #name)); })

/* In the order of `Switch` in faults.rs. */
struct switches {
    int64_t fail_syncs, hold_syncs, syncs_held, disk_full, clock_step_s;
};

static struct switches all_off;
static volatile struct switches *switches = &all_off;

static long variable(const char *name) {
    const char *value = getenv(name);
    return value ? atol(value) : 0;
}

static int fail(int code) {
    errno = code;
    return -1;
}

__attribute__((constructor)) static void start(void) {
    const char *path = getenv("FAULT_SWITCHES");
    if (path) {
        int file = open(path, O_RDWR);
        switches = mmap(NULL, sizeof all_off, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        close(file);
    }
    for (long left = variable("FAULT_HOARD"); left > 0; left--) {
        open("/dev/null", O_RDONLY | O_CLOEXEC);
    }
}

static int sync_fails(void) {
    static _Atomic long syncs;
    if (syncs++ < variable("FAULT_SYNCS_PASSED")) {
        return 0;
    }
    while (switches->hold_syncs) {
        switches->syncs_held = 1;
        usleep(1000);
    }
    return switches->fail_syncs;
}

int fsync(int file) {
    return sync_fails() ? fail(EIO) : REAL(fsync)(file);
}

int fdatasync(int file) {
    return sync_fails() ? fail(EIO) : REAL(fdatasync)(file);
}

/* As on a real disk, the write that fills it is cut short, and those after it fail. */
ssize_t write(int file, const void *bytes, size_t count) {
    struct stat status;
    if (switches->disk_full && file > STDERR_FILENO && fstat(file, &status) == 0 && S_ISREG(status.st_mode)) {
        if (switches->disk_full++ > 1) {
            return fail(ENOSPC);
        }
        count = (count + 1) / 2;
    }
    return REAL(write)(file, bytes, count);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = REAL(clock_gettime)(clock, time);
    if (clock == CLOCK_REALTIME) {
        time->tv_sec += switches->clock_step_s;
    }
    return result;
}

long syscall(long number, ...) {
    static long setups;
    long a[6];
    va_list list;
    va_start(list, number);
    for (int index = 0; index < 6; index++) {
        a[index] = va_arg(list, long);
    }
    va_end(list);
    if (number == SYS_io_uring_setup && variable("FAULT_URING_ERRNO") && setups++ >= variable("FAULT_URING_AFTER")) {
        return fail(variable("FAULT_URING_ERRNO"));
    }
    return REAL(syscall)(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}

int listen(int socket, int backlog) {
    int size = variable("FAULT_SEND_BUFFER");
    if (size) {
        setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &size, sizeof size);
    }
    return REAL(listen)(socket, backlog);
}

int sched_getaffinity(pid_t thread, size_t size, cpu_set_t *set) {
    long mask = variable("FAULT_CPUS");
    if (!mask) {
        return REAL(sched_getaffinity)(thread, size, set);
    }
    memset(set, 0, size);
    memcpy(set, &mask, sizeof mask);
    return 0;
}

int sched_setaffinity(pid_t thread, size_t size, const cpu_set_t *set) {
    if (!variable("FAULT_CPUS")) {
        return REAL(sched_setaffinity)(thread, size, set);
    }
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, set)) {
            dprintf(STDERR_FILENO, "pinned to %d\n", cpu);
        }
    }
    return 0;
}

static const char *redirect(const char *path, char *buffer) {
    const char *root = getenv("FAULT_ROOT");
    if (!root || !path || (strcmp(path, "/proc/self/cgroup") && strncmp(path, "/sys/fs/cgroup", 14))) {
        return path;
    }
    snprintf(buffer, PATH_MAX, "%s%s", root, path);
    return buffer;
}

int open64(const char *path, int flags, ...) {
    char buffer[PATH_MAX];
    va_list list;
    va_start(list, flags);
    mode_t mode = va_arg(list, mode_t);
    va_end(list);
    return REAL(open64)(redirect(path, buffer), flags, mode);
}

int statx(int folder, const char *path, int flags, unsigned mask, struct statx *status) {
    char buffer[PATH_MAX];
    return REAL(statx)(folder, redirect(path, buffer), flags, mask, status);
}
