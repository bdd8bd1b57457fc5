/* Loads, stores, atomics and asynchronous copies.

   The first three modes of each are the space, the bits in a lane of the address register, and
   the bytes in an element. */
#include "engine.h"

void find_addresses(const char *registers, const Instruction *instruction, int operand,
                    u64 addresses[WARP]) {
  const s64 offset = instruction->offset;
  const void *base = OPERAND(operand);
  if (instruction->modes[1] == 64) EACH_LANE addresses[lane] = ((const u64 *)base)[lane] + offset;
  else EACH_LANE addresses[lane] = (u32)(((const u32 *)base)[lane] + offset);
}

static inline bool fits(u64 offset, u32 size, u64 limit) {
  return offset <= limit && size <= limit - offset;
}

static inline char *locate_global(Warp *warp, u32 lane, u64 address, u32 size) {
  const Launch *launch = warp->block->launch;
  u64 region = (address - GLOBAL_WINDOW) >> REGION_BITS, offset = address & low_bits(REGION_BITS);
  if (region >= launch->region_count || !fits(offset, size, launch->regions[region].size))
    fault_at(warp, OUT_OF_BOUNDS, lane, GLOBAL, address);
  return launch->regions[region].bytes + offset;
}

static void locate_generic(Warp *warp, enum Access access, Lanes lanes, u64 addresses[WARP],
                           u32 size, char *places[WARP]) {
  Lanes in_space[4] = {0};
  EACH_OF(lanes) {
    u64 window = addresses[lane] & ~low_bits(REGION_BITS);
    enum Space space = window == SHARED_WINDOW ? SHARED : window == LOCAL_WINDOW ? LOCAL : GLOBAL;
    in_space[space] |= 1u << lane;
    if (space != GLOBAL) addresses[lane] -= window;
  }
  for (enum Space space = GLOBAL; space <= LOCAL; space++)
    if (in_space[space]) locate(warp, space, access, in_space[space], addresses, size, places);
}

/* Checks and counts an access, and finds where each lane's bytes are on the host. */
void locate(Warp *warp, enum Space space, enum Access access, Lanes lanes, u64 addresses[WARP],
            u32 size, char *places[WARP]) {
  if (space == GENERIC) return locate_generic(warp, access, lanes, addresses, size, places);
  Launch *launch = warp->block->launch;
  Counters *counters = &launch->counters;
  const u64 limit = space == SHARED ? launch->shared_bytes : launch->local_bytes;
  char *const shared = warp->block->shared;
  EACH_OF(lanes) {
    u64 address = addresses[lane];
    if (address & (size - 1)) fault_at(warp, MISALIGNED, lane, space, address);
    if (space == GLOBAL) places[lane] = locate_global(warp, lane, address, size);
    else if (fits(address, size, limit))
      places[lane] = (space == SHARED ? shared : warp->local + lane * limit) + address;
    else fault_at(warp, OUT_OF_BOUNDS, lane, space, address);
  }
  if (space == SHARED) {
    check_shared(warp, access, lanes, addresses, size);
    counters->shared_requests++;
    counters->bank_conflicts += count_bank_conflicts(lanes, addresses, size);
  } else if (space == GLOBAL) {
    *(access == READ ? &counters->load_bytes : &counters->store_bytes) +=
        size * __builtin_popcount(lanes);
    *(access == READ ? &counters->load_sectors : &counters->store_sectors) +=
        count_sectors(lanes, addresses);
  }
}

/* Runs `MOVE(Element, Lane)` with the types that the modes name. */
#define FOR_ELEMENT(MOVE, Element) \
  if (lane_bits == 64) MOVE(Element, u64); else MOVE(Element, u32); break
#define FOR_TYPES(MOVE)                    \
  switch (is_signed ? -(s32)size : (s32)size) { \
    case -1: FOR_ELEMENT(MOVE, s8);        \
    case -2: FOR_ELEMENT(MOVE, s16);       \
    case -4: FOR_ELEMENT(MOVE, s32);       \
    case 1: FOR_ELEMENT(MOVE, u8);         \
    case 2: FOR_ELEMENT(MOVE, u16);        \
    case 4: FOR_ELEMENT(MOVE, u32);        \
    default: MOVE(u64, u64);               \
  }
#define LOAD(Element, Lane) EACH_OF(lanes) ((Lane *)slot)[lane] = ((Element *)places[lane])[index]
#define STORE(Element, Lane) EACH_OF(lanes) ((Element *)places[lane])[index] = ((Lane *)slot)[lane]

/* Further modes: the elements, the bits in a lane of their registers, and whether they are signed.
   Operands: the elements, then the address. */
static inline void transfer(char *registers, const Instruction *instruction, Lanes lanes,
                            Warp *warp, enum Access access) {
  const u32 *modes = instruction->modes;
  const u32 size = modes[2], count = modes[3], lane_bits = modes[4], is_signed = modes[5];
  u64 addresses[WARP];
  char *places[WARP];
  find_addresses(registers, instruction, count, addresses);
  locate(warp, modes[0], access, lanes, addresses, size * count, places);
  for (u32 index = 0; index < count; index++) {
    void *slot = OPERAND(index);
    if (access == READ) FOR_TYPES(LOAD) else FOR_TYPES(STORE)
  }
}

HANDLER(load) { transfer(registers, instruction, lanes, warp, READ); }
HANDLER(store) { transfer(registers, instruction, lanes, warp, WRITE); }

static u64 add_floats(u32 size, u64 x, u64 y) {
  if (size == 2) return write_f16((f16)read_f16(x) + read_f16(y));
  if (size == 4) return write_f32(flush_f32(flush_f32(read_f32(x)) + flush_f32(read_f32(y))));
  return write_f64(read_f64(x) + read_f64(y));
}

u64 combine(enum Operator op, enum Number number, u32 size, u64 old, u64 value, u64 swap) {
  const u64 sign = (u64)(number == SIGNED) << (8 * size - 1);
  switch (op) {
    case ADD: return number == FLOAT ? add_floats(size, old, value) : old + value;
    case MIN: return (old ^ sign) < (value ^ sign) ? old : value;
    case MAX: return (old ^ sign) > (value ^ sign) ? old : value;
    case AND: return old & value;
    case OR: return old | value;
    case XOR: return old ^ value;
    case EXCHANGE: return value;
    case COMPARE_AND_SWAP: return old == value ? swap : old;
    case INCREMENT: return old >= value ? 0 : old + 1;
    case DECREMENT: return old == 0 || old > value ? value : old - 1;
  }
}

/* Further modes: the operator and the kind of number. Operands: old, address, value, swap. */
HANDLER(atomic) {
  const u32 *modes = instruction->modes, size = modes[2], stride = size < 4 ? 4 : size;
  u64 addresses[WARP];
  char *places[WARP];
  find_addresses(registers, instruction, 1, addresses);
  locate(warp, modes[0], UPDATE, lanes, addresses, size, places);
  EACH_OF(lanes) {
    u64 old = 0, value = 0, swap = 0;
    memcpy(&old, places[lane], size);
    memcpy(&value, (char *)OPERAND(2) + lane * stride, size);
    memcpy(&swap, (char *)OPERAND(3) + lane * stride, size);
    u64 updated = combine(modes[3], modes[4], size, old, value, swap);
    memcpy(places[lane], &updated, size);
    memcpy((char *)OPERAND(0) + lane * stride, &old, stride);
  }
}

static void reserve_copies(Warp *warp) {
  if (warp->copy_count + WARP <= warp->copy_capacity) return;
  warp->copy_capacity = 2 * warp->copy_capacity + WARP;
  Copy *copies = realloc(warp->copies, warp->copy_capacity * sizeof(Copy));
  if (!copies) fault(warp, NO_HOST_MEMORY, 0);
  warp->copies = copies;
}

/* Further mode: the last operand is a predicate that says to read nothing. Operands: the shared
   address, the global address and its offset, and the bytes to read; the rest becomes zero.
   The bytes move at once, because touching them before the wait is a fault anyway. */
HANDLER(start_copy) {
  const u32 size = instruction->modes[2], *limits = OPERAND(3);
  const u64 *bases = OPERAND(1), *offsets = OPERAND(2);
  Counters *counters = &warp->block->launch->counters;
  u64 addresses[WARP], sources[WARP];
  char *places[WARP];
  find_addresses(registers, instruction, 0, addresses);
  locate(warp, SHARED, START_COPY, lanes, addresses, size, places);
  reserve_copies(warp);
  Lanes reading = 0;
  EACH_OF(lanes) {
    u32 length = !instruction->modes[3] ? limits[lane] : limits[lane] & 1 ? 0 : size;
    u64 source = sources[lane] = bases[lane] + offsets[lane];
    if (length > size) fault(warp, COPY_TOO_LONG, lane);
    if (source & (size - 1)) fault_at(warp, MISALIGNED, lane, GLOBAL, source);
    if (length < size) memset(places[lane], 0, size);
    if (length) memcpy(places[lane], locate_global(warp, lane, source, length), length);
    reading |= (Lanes)(length != 0) << lane;
    counters->load_bytes += length;
    warp->copies[warp->copy_count++] = (Copy){addresses[lane], size, lane, warp->open_group[lane]};
  }
  counters->load_sectors += count_sectors(reading, sources);
}

/* With -1 groups to leave, the copies that are not yet committed finish too. */
void finish_copies(Warp *warp, Lanes lanes, s32 groups_to_leave) {
  u32 kept = 0;
  for (const Copy *copy = warp->copies; copy < warp->copies + warp->copy_count; copy++) {
    s32 age = warp->open_group[copy->lane] - copy->group;
    if (lanes >> copy->lane & 1 && age > groups_to_leave) mark_copy_finished(warp, copy);
    else warp->copies[kept++] = *copy;
  }
  warp->copy_count = kept;
}

HANDLER(commit_group) { EACH_OF(lanes) warp->open_group[lane]++; }
HANDLER(wait_group) { finish_copies(warp, lanes, *(u32 *)OPERAND(0)); }
HANDLER(wait_all) { finish_copies(warp, lanes, -1); }
