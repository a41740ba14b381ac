/* Counts the CPU time that threads use while they hold the GIL. Loaded with LD_PRELOAD.
 *
 * CPython signals one condition variable as it takes the GIL and another as it drops it, both
 * under the GIL's own mutex, which therefore guards the total too. Unlike a sampling profiler,
 * this leaves out the time for which a holder waits for a core. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <time.h>

static pthread_cond_t *on_take, *on_drop;
static __thread pthread_cond_t *last_signalled;
static __thread long long taken_at;
static long long held, cost_of_reading;

static long long thread_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

int pthread_cond_signal(pthread_cond_t *condition) {
    static int (*real)(pthread_cond_t *);
    /* On x86-64, the unversioned name can be that of an older, incompatible function. */
    if (!real) real = dlvsym(RTLD_NEXT, "pthread_cond_signal", "GLIBC_2.3.2");
    if (!real) real = dlsym(RTLD_NEXT, "pthread_cond_signal");

    last_signalled = condition;
    if (condition == on_drop && taken_at) held += thread_nanoseconds() - taken_at - cost_of_reading;
    int result = real(condition);
    if (condition == on_take) taken_at = thread_nanoseconds();
    return result;
}

/* Call these once each, the first without the GIL and the second with it. */
void learn_drop(void) { on_drop = last_signalled; }
void learn_take(void) { on_take = last_signalled; }

/* Each hold includes one reading of the clock, which is a system call. */
__attribute__((constructor)) static void learn_cost(void) {
    long long started = thread_nanoseconds();
    for (int n = 1; n < 10000; n++) thread_nanoseconds();
    cost_of_reading = (thread_nanoseconds() - started) / 10000;
}

long long nanoseconds_held(void) { return held; }
