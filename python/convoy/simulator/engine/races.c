/* Finds races in shared memory, whatever order the threads happen to run in.

   Two accesses by different threads race if one of them writes, not both are atomic, and no
   barrier lies between them. Lanes of one warp are no exception: they need bar.warp.sync. */
#include "engine.h"

/* A shadow's writer or reader is a thread's number, or has these flags. */
enum {
  THREAD = 0x3ff,
  SEVERAL_LANES = 0x400, /* of the warp of THREAD */
  SEVERAL_WARPS = 0x800,
  ATOMICALLY = 0x1000,
  IN_FLIGHT = 0x2000 | SEVERAL_WARPS,
  OUTSIDE = 0x4000 | SEVERAL_WARPS, /* the gap between two variables */
};
#define NEVER 0xffffffffu

void mark_shared_bounds(Block *block) {
  const Launch *launch = block->launch;
  u64 granule = 0;
  for (u64 index = 0; index < launch->shared_variable_count; index++) {
    Range variable = launch->shared_variables[index];
    while (granule < variable.start >> launch->granule_bits)
      block->shadows[granule++] = (Shadow){.written_at = NEVER, .writer = OUTSIDE};
    granule = variable.end >> launch->granule_bits;
  }
}

static inline bool in_warp_of(u32 party, u32 thread) {
  return !(party & SEVERAL_WARPS) && (party & THREAD) / WARP == thread / WARP;
}

/* Whether what `party` did at `time` is certain to come before what `thread` does now. */
static inline bool precedes(const Warp *warp, u32 party, u32 time, u32 thread) {
  return time < warp->block->barrier_at || (party & ~ATOMICALLY) == thread ||
         (time < warp->synced_at && in_warp_of(party, thread));
}

/* The party whose accesses are still unordered once `thread` has joined in. */
static inline u32 join(const Warp *warp, u32 party, u32 time, u32 thread) {
  if (precedes(warp, party, time, thread)) return thread;
  return in_warp_of(party, thread) ? thread | SEVERAL_LANES : SEVERAL_WARPS;
}

static void check_last_write(Warp *warp, const Shadow *shadow, enum Access access, u32 lane,
                             u64 address) {
  if (precedes(warp, shadow->writer, shadow->written_at, warp->first_thread + lane)) return;
  if (access == UPDATE && shadow->writer & ATOMICALLY) return;
  enum FaultKind kind = shadow->writer == OUTSIDE     ? OUT_OF_BOUNDS
                        : shadow->writer == IN_FLIGHT ? COPY_IN_FLIGHT
                        : access == READ              ? READ_AFTER_WRITE
                                                      : WRITE_AFTER_WRITE;
  fault_at(warp, kind, lane, SHARED, address);
}

static void check_reads(Warp *warp, Lanes lanes, const u64 addresses[WARP], u32 size) {
  Block *block = warp->block;
  const u32 bits = block->launch->granule_bits, now = block->now;
  const u32 started_at = block->started_at, barrier_at = block->barrier_at;
  u32 unwritten = 0;
  EACH_OF(lanes) {
    u32 thread = warp->first_thread + lane;
    Shadow *shadow = block->shadows + (addresses[lane] >> bits);
    Shadow *last = block->shadows + ((addresses[lane] + size - 1) >> bits);
    unwritten += shadow->written_at < started_at;
    for (; shadow <= last; shadow++) {
      if (shadow->written_at >= barrier_at)
        check_last_write(warp, shadow, READ, lane, addresses[lane]);
      shadow->reader = join(warp, shadow->reader, shadow->read_at, thread);
      shadow->read_at = now;
    }
  }
  block->launch->counters.unwritten_shared_reads += unwritten;
}

void check_shared(Warp *warp, enum Access access, Lanes lanes, const u64 addresses[WARP],
                  u32 size) {
  if (access == READ) return check_reads(warp, lanes, addresses, size);
  Block *block = warp->block;
  const u32 bits = block->launch->granule_bits;
  EACH_OF(lanes) {
    u32 thread = warp->first_thread + lane;
    Shadow *shadow = block->shadows + (addresses[lane] >> bits);
    for (Shadow *end = shadow + (size >> bits); shadow < end; shadow++) {
      check_last_write(warp, shadow, access, lane, addresses[lane]);
      if (!precedes(warp, shadow->reader, shadow->read_at, thread))
        fault_at(warp, WRITE_AFTER_READ, lane, SHARED, addresses[lane]);
      bool fresh_store = shadow->written_at >= block->barrier_at && !(shadow->writer & ATOMICALLY);
      if (access == UPDATE && fresh_store) continue; /* Others' atomics still race with it. */
      shadow->writer = access == START_COPY ? IN_FLIGHT
                       : access == WRITE    ? thread
                       : join(warp, shadow->writer, shadow->written_at, thread) | ATOMICALLY;
      shadow->written_at = access == START_COPY ? NEVER : block->now;
    }
  }
}

/* A copy counts as a store by its thread, as late as possible: when the thread waits for it. */
void mark_copy_finished(Warp *warp, const Copy *copy) {
  Block *block = warp->block;
  const u32 bits = block->launch->granule_bits;
  Shadow *shadow = block->shadows + (copy->address >> bits);
  for (Shadow *end = shadow + (copy->size >> bits); shadow < end; shadow++) {
    shadow->writer = warp->first_thread + copy->lane;
    shadow->written_at = block->now;
  }
}

HANDLER(sync_warp) { warp->synced_at = ++warp->block->now; }
