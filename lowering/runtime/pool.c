#include "pool.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A waiting thread spins, then offers its core to others, and in the end sleeps. */
#define SPINS 1000
#define AWAKE_NANOSECONDS 1000000

enum state { IDLE, POSTED, CLAIMED, STOPPED };

static inline void relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  __asm__ volatile("yield");
#endif
}

static inline int state_of(struct slot *slot) {
  return atomic_load_explicit(&slot->state, memory_order_acquire);
}

static void wait_while(struct slot *slot, int state, int spins) {
  for (int spin = 0; spin < spins; spin++) {
    if (state_of(slot) != state) return;
    relax();
  }
  for (int64_t bedtime = nanoseconds() + AWAKE_NANOSECONDS; nanoseconds() < bedtime;) {
    if (state_of(slot) != state) return;
    syscall(SYS_sched_yield);
  }
  atomic_fetch_add(&slot->sleepers, 1);
  atomic_thread_fence(memory_order_seq_cst);
  syscall(SYS_futex, &slot->state, FUTEX_WAIT_PRIVATE, state, NULL);
  atomic_fetch_sub(&slot->sleepers, 1);
}

/* A full fence must lie between the change of state and this, or a new sleeper could miss both. */
static inline void wake(struct slot *slot) {
  if (atomic_load(&slot->sleepers)) syscall(SYS_futex, &slot->state, FUTEX_WAKE_PRIVATE, INT_MAX);
}

static inline void announce(struct slot *slot, int state) {
  atomic_store(&slot->state, state);
  wake(slot);
}

/* The job cannot end while a chunk is claimed, so whoever wins the claim reads a current one. */
static void run_if_posted(struct pool *pool, struct slot *slot, int thread) {
  int posted = POSTED;
  if (state_of(slot) == POSTED && atomic_compare_exchange_strong(&slot->state, &posted, CLAIMED)) {
    pool->function(pool->owner, thread, slot->chunk);
    announce(slot, IDLE);
  }
}

static void *work(void *argument) {
  struct slot *own = argument;
  struct pool *pool = own->pool;
  int thread = own - pool->slots;
  for (int state; (state = state_of(own)) != STOPPED;) {
    if (state != POSTED) {
      wait_while(own, state, pool->spins);
      continue;
    }
    for (int i = thread; i < pool->size; i++) run_if_posted(pool, &pool->slots[i], thread);
    for (int i = 1; i < thread; i++) run_if_posted(pool, &pool->slots[i], thread);
  }
  return NULL;
}

/* In floating point, which is exact here, because armv7 has no instruction for integers. */
static inline uint32_t quotient(uint32_t dividend, uint32_t divisor) {
  return (double)dividend / divisor;
}

void pool_run(struct pool *pool, int32_t job, int32_t units) {
  uint32_t count = units < pool->size ? units : pool->size;
  if (count <= 1) {
    if (count) pool->function(pool->owner, 0, (struct chunk){job, 0, units});
    return;
  }
  uint32_t share = quotient(units, count), larger = units - share * count;
  struct chunk own = {job, 0, share + (larger > 0)}, chunk = own;
  for (uint32_t i = 1; i < count; i++) {
    chunk = (struct chunk){job, chunk.end_unit, chunk.end_unit + share + (i < larger)};
    pool->slots[i].chunk = chunk;
    atomic_store_explicit(&pool->slots[i].state, POSTED, memory_order_release);
  }
  atomic_thread_fence(memory_order_seq_cst);
  for (uint32_t i = 1; i < count; i++) wake(&pool->slots[i]);

  pool->function(pool->owner, 0, own);
  for (uint32_t i = 1; i < count; i++) run_if_posted(pool, &pool->slots[i], 0);
  for (uint32_t i = 1; i < count; i++)
    while (state_of(&pool->slots[i]) == CLAIMED) wait_while(&pool->slots[i], CLAIMED, pool->spins);
}

int available_cores(void) {
  unsigned long mask[1024 / sizeof(long)] = {0};
  int cores = 0;
  syscall(SYS_sched_getaffinity, 0, sizeof mask, mask);
  for (unsigned i = 0; i < sizeof mask / sizeof *mask; i++) cores += __builtin_popcountl(mask[i]);
  return cores ? cores : 1;
}

void pool_start(struct pool *pool, struct slot *slots, int size, chunk_function *function,
                void *owner) {
  *pool = (struct pool){
      .function = function,
      .owner = owner,
      .slots = slots,
      .size = size,
      /* With more threads than cores, a spinner takes the core of the thread it waits for. */
      .spins = size <= available_cores() ? SPINS : 0,
      .process = syscall(SYS_getpid),
  };
  for (int i = 0; i < size; i++) slots[i] = (struct slot){.state = IDLE, .pool = pool};
  int started = 0;
  for (struct slot *slot = slots + 1; slot < slots + size; slot++, started++)
    if (pthread_create(&slot->thread, NULL, work, slot) != 0) break;
  pool->started = started;
}

static int is_forked(struct pool *pool) {
  return pool->started && pool->process != syscall(SYS_getpid);
}

void pool_revive(struct pool *pool) {
  if (is_forked(pool)) pool_start(pool, pool->slots, pool->size, pool->function, pool->owner);
}

void pool_stop(struct pool *pool) {
  if (is_forked(pool)) return;
  for (int i = 1; i <= pool->started; i++) announce(&pool->slots[i], STOPPED);
  for (int i = 1; i <= pool->started; i++) pthread_join(pool->slots[i].thread, NULL);
}
