/* The state of a launch. device.py and decode.py mirror the structures and enums that they use. */
#pragma once
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

#include "handler.h"

enum Flow { STEP, COLLECTIVE, BARRIER, BRANCH, EXIT };
enum GuardKind { UNGUARDED, IF_TRUE, IF_FALSE };
enum Space { GENERIC, GLOBAL, SHARED, LOCAL };
enum Access { READ, WRITE, UPDATE, START_COPY };
enum Operator { ADD, MIN, MAX, AND, OR, XOR, EXCHANGE, COMPARE_AND_SWAP, INCREMENT, DECREMENT };
enum Number { UNSIGNED, SIGNED, FLOAT };

/* The first slots of a register file. */
enum Special {
  TID = 0, NTID = 3, CTAID = 6, NCTAID = 9, LANEID = 12, WARPID,
  LANEMASK_EQ, LANEMASK_LT, LANEMASK_LE, LANEMASK_GT, LANEMASK_GE,
};

enum FaultKind {
  NO_FAULT, OUT_OF_BOUNDS, MISALIGNED,
  READ_AFTER_WRITE, WRITE_AFTER_READ, WRITE_AFTER_WRITE, COPY_IN_FLIGHT, COPY_TOO_LONG,
  DIVERGENT_BARRIER, DIVERGENT_COLLECTIVE, TRAP, ENDLESS, NO_HOST_MEMORY,
};

/* Memory that nothing has written reads as this byte: NaN as a float, -1 as an integer. */
enum { POISON = 0xff };

typedef struct { char *bytes; u64 size; } Region;
typedef struct { u64 start, end; } Range;

typedef struct {
  u64 instructions, barriers, matrix_instructions;
  u64 load_bytes, load_sectors, store_bytes, store_sectors;
  u64 shared_requests, bank_conflicts, unwritten_shared_reads;
} Counters;

typedef struct { u64 kind, instruction, block[3], thread, space, address; } Fault;

typedef struct {
  const Instruction *code;
  const char *first_registers; /* a register file with its constants in place */
  u64 register_bytes;
  const char *first_local; /* a thread's local memory with the parameters in place */
  u64 local_bytes;
  const Range *shared_variables;
  u64 shared_variable_count, shared_bytes;
  u64 granule_bits; /* no store to shared memory covers only part of a granule */
  const Region *regions;
  u64 region_count;
  u64 grid[3], block[3];
  u64 instruction_limit; /* for each block */
  Counters counters;
  Fault fault;
} Launch;

/* Who last wrote, and who has read, one granule of shared memory. */
typedef struct { u32 written_at, read_at; u16 writer, reader; } Shadow;

typedef struct {
  Launch *launch;
  Warp *warps;
  u32 warp_count;
  char *shared;
  Shadow *shadows;
  u32 now; /* advances at each barrier, of the block or of a warp */
  u32 started_at, barrier_at;
  u64 instruction_deadline;
  jmp_buf on_fault;
} Block;

/* Lanes that are at the same instruction. A stalled path waits there for other lanes. */
typedef struct { u32 position; Lanes lanes; bool stalled; } Path;
typedef struct { u32 address, size, lane, group; } Copy;

struct Warp {
  Block *block;
  char *registers, *local;
  u32 first_thread;
  Lanes present, running;
  const Instruction *current;
  Path paths[WARP];
  u32 path_count;
  u32 synced_at;
  Copy *copies; /* started by cp.async and not yet waited for */
  u32 copy_count, copy_capacity, open_group[WARP];
};

/* schedule.c */
_Noreturn void fault(Warp *warp, enum FaultKind kind, u32 lane);
_Noreturn void fault_at(Warp *warp, enum FaultKind kind, u32 lane, enum Space space, u64 address);

/* memory.c */
void find_addresses(const char *registers, const Instruction *instruction, int operand,
                    u64 addresses[WARP]);
void locate(Warp *warp, enum Space space, enum Access access, Lanes lanes, u64 addresses[WARP],
            u32 size, char *places[WARP]);
u64 combine(enum Operator op, enum Number number, u32 size, u64 old, u64 value, u64 swap);
void finish_copies(Warp *warp, Lanes lanes, s32 groups_to_leave);

/* races.c */
void mark_shared_bounds(Block *block);
void check_shared(Warp *warp, enum Access access, Lanes lanes, const u64 addresses[WARP], u32 size);
void mark_copy_finished(Warp *warp, const Copy *copy);

/* counters.c */
u32 count_sectors(Lanes lanes, const u64 addresses[WARP]);
u32 count_bank_conflicts(Lanes lanes, const u64 addresses[WARP], u32 size);

static inline Lanes true_lanes(const pred *predicate) {
  Lanes lanes = 0;
  EACH_LANE lanes |= (predicate[lane] & 1) << lane;
  return lanes;
}
