/* What every handler sees, whether it is generated or part of the engine.

   A warp runs in lockstep. Its register file has a slot of 32 lanes for each register and each
   constant, and a handler runs one instruction for all the lanes that are active. */
#pragma once
#include <fenv.h>

#include "numbers.h"

enum { WARP = 32 };
typedef u32 Lanes;
#define ALL_LANES 0xffffffffu

/* Generic addresses. None is valid on the host, so a device pointer that is followed there
   faults. Each allocation has a region to itself, so no overrun reaches another. */
#define LOCAL_WINDOW ((u64)1 << 60)
#define SHARED_WINDOW ((u64)2 << 60)
#define GLOBAL_WINDOW ((u64)4 << 60)
enum { REGION_BITS = 40 };

typedef struct Warp Warp;
typedef struct Instruction Instruction;
typedef void Handler(char *registers, const Instruction *instruction, Lanes lanes, Warp *warp);

struct Instruction {
  Handler *handler;
  s64 offset; /* added to the address */
  u32 flow;
  u32 guard;      /* the slot of a predicate */
  u32 guard_kind; /* enum GuardKind */
  u32 members;    /* a collective's slot that says which lanes take part */
  u32 modes[6];
  u32 operands[16]; /* the results first; each is the byte offset of a slot */
};

#define HANDLER(name)                                                                \
  __attribute__((visibility("default"))) void name(char *registers,                  \
                                                   const Instruction *instruction,   \
                                                   Lanes lanes, Warp *warp)
#define OPERAND(index) ((void *)(registers + instruction->operands[index]))
#define EACH_LANE for (int lane = 0; lane < WARP; lane++)
#define EACH_OF(set)                                                               \
  for (Lanes rest = (set), lane; rest && (lane = __builtin_ctz(rest), true); rest &= rest - 1)

#define MASKED_WRITE(T)                                                                     \
  __attribute__((noinline)) static void write_some_##T(T *restrict to, const T *restrict from, \
                                                       Lanes lanes) {                       \
    EACH_LANE {                                                                             \
      T take = -(T)(lanes >> lane & 1);                                                     \
      to[lane] = (from[lane] & take) | (to[lane] & ~take);                                  \
    }                                                                                       \
  }
MASKED_WRITE(u32) MASKED_WRITE(u64)

/* Copies an array of 32 values to the active lanes of a result. */
#define WRITE(index, values)                                                       \
  (lanes == ALL_LANES ? (void)__builtin_memcpy(OPERAND(index), values, sizeof values) \
                      : _Generic(values[0], u32: write_some_u32, u64: write_some_u64)( \
                            OPERAND(index), values, lanes))
