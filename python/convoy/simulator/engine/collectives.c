/* Instructions that exchange values between the lanes of a warp. */
#include "engine.h"

enum Shuffle { UP, DOWN, BUTTERFLY, INDEXED };
enum Vote { ALL, ANY, UNIFORM, BALLOT };

/* Mode: the kind of shuffle. Operands: result, in range, value, distance, segments and bound. */
HANDLER(shuffle) {
  const u32 *values = OPERAND(2), *distances = OPERAND(3), *controls = OPERAND(4);
  const enum Shuffle mode = instruction->modes[0];
  u32 results[WARP], in_range[WARP];
  EACH_LANE {
    s32 distance = distances[lane] & 31, segment = controls[lane] >> 8 & 31;
    s32 first = lane & segment, bound = first | (controls[lane] & 31 & ~segment);
    s32 source = mode == UP          ? lane - distance
                 : mode == DOWN      ? lane + distance
                 : mode == BUTTERFLY ? lane ^ distance
                                     : first | (distance & ~segment);
    in_range[lane] = mode == UP ? source >= bound : source <= bound;
    if (!in_range[lane]) source = lane;
    results[lane] = lanes >> source & 1 ? values[source] : POISON * 0x01010101u;
  }
  WRITE(1, in_range);
  WRITE(0, results);
}

/* Mode: the kind of vote. Operands: result, predicate, members. */
HANDLER(vote) {
  const Lanes holds = true_lanes(OPERAND(1)), *members = OPERAND(2);
  const enum Vote mode = instruction->modes[0];
  u32 results[WARP];
  EACH_LANE {
    Lanes voters = members[lane] & lanes, ayes = voters & holds;
    results[lane] = mode == ALL       ? ayes == voters
                    : mode == ANY     ? ayes != 0
                    : mode == UNIFORM ? ayes == voters || !ayes
                                      : ayes;
  }
  WRITE(0, results);
}

/* Operands: result, value, members. */
HANDLER(match_any) {
  const u32 *values = OPERAND(1), *members = OPERAND(2);
  u32 results[WARP] = {0};
  EACH_LANE {
    for (int other = 0; other < WARP; other++)
      results[lane] |= (u32)(values[other] == values[lane]) << other;
    results[lane] &= members[lane] & lanes;
  }
  WRITE(0, results);
}

/* Modes: the operator and the kind of number. Operands: result, value, members. */
HANDLER(reduce) {
  const u32 *values = OPERAND(1), *members = OPERAND(2), *modes = instruction->modes;
  u32 results[WARP];
  for (int own = 0; own < WARP; own++) {
    results[own] = values[own];
    EACH_OF(members[own] & lanes & ~(1u << own))
      results[own] = combine(modes[0], modes[1], 4, results[own], values[lane], 0);
  }
  WRITE(0, results);
}

HANDLER(active_mask) { EACH_OF(lanes) ((u32 *)OPERAND(0))[lane] = lanes; }
