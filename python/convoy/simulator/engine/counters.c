/* What one warp's access to memory costs on a GPU. */
#include "engine.h"

enum { SECTOR_BYTES = 32, BANKS = 32, BANK_BYTES = 4 };

/* Appends `value` unless the list has it already. Returns the list's new length. */
static inline u32 add_distinct(u64 *list, u32 length, u64 value) {
  for (u32 index = length; index--;)
    if (list[index] == value) return length;
  list[length] = value;
  return length + 1;
}

u32 count_sectors(Lanes lanes, const u64 addresses[WARP]) {
  u64 sectors[WARP], highest = 0;
  u32 count = 0;
  EACH_OF(lanes) {
    u64 sector = addresses[lane] / SECTOR_BYTES;
    if (sector > highest) sectors[count++] = highest = sector;
    else count = add_distinct(sectors, count, sector);
  }
  return count;
}

/* Shared memory serves 128 bytes in a pass, so accesses of 8 and 16 bytes go by half and quarter
   warps. Each further pass that a group needs, for two words in one bank, is a conflict. */
u32 count_bank_conflicts(Lanes lanes, const u64 addresses[WARP], u32 size) {
  const u32 unit_bits = __builtin_ctz(size < BANK_BYTES ? BANK_BYTES : size);
  const u32 group = BANKS * BANK_BYTES >> unit_bits;
  u32 conflicts = 0;
  for (u32 first = 0; first < WARP; first += group) {
    u64 units[BANKS][WARP];
    u8 lengths[BANKS] = {0};
    u32 passes = 1;
    EACH_OF(lanes & low_bits(group) << first) {
      u64 unit = addresses[lane] >> unit_bits;
      u32 bank = unit & (group - 1);
      lengths[bank] = add_distinct(units[bank], lengths[bank], unit);
      if (lengths[bank] > passes) passes = lengths[bank];
    }
    conflicts += passes - 1;
  }
  return conflicts;
}
