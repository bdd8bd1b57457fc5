/* Threads that share the chunks of one job at a time.
 *
 * Each chunk is posted in a slot of its own. Thread i watches slot i, so that it meets the same
 * data step after step, and then takes whatever is still unclaimed. So a thread that is asleep,
 * descheduled or was never started holds nothing up. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

#include "exports.h"

/* Twice the usual line, since CPUs fetch lines in pairs. */
#define CACHE_LINE 128

struct chunk {
  int32_t job, first_unit, end_unit;
};

/* Thread 0 is the one that called pool_run. */
typedef void chunk_function(void *owner, int thread, struct chunk chunk);

struct slot {
  _Alignas(CACHE_LINE) atomic_int state;
  atomic_int sleepers;
  struct chunk chunk;
  struct pool *pool;
  pthread_t thread;
};

struct pool {
  chunk_function *function;
  void *owner;
  struct slot *slots;
  int size;
  int started; /* Threads 1 to `started` exist. */
  int spins;
  long process; /* The process in which they do. */
};

HIDDEN int available_cores(void);

/* `slots` has `size` entries, one for each thread. */
HIDDEN void pool_start(struct pool *, struct slot *slots, int size, chunk_function *, void *owner);
/* Starts the threads anew if this process is a fork of the one that has them. */
HIDDEN void pool_revive(struct pool *);
/* Splits `units` evenly among the threads, and returns when all are done. */
HIDDEN void pool_run(struct pool *, int32_t job, int32_t units);
HIDDEN void pool_stop(struct pool *);

static inline int64_t nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}
