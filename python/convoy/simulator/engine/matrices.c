/* ldmatrix and mma, with the fragment layouts of the PTX manual.

   A register holds an 8x4 tile of 32-bit words: lane l has word l % 4 of row l / 4. The registers
   of A are such tiles, down the rows and then along k; those of B are tiles of its transpose.
   Element i of a lane's C is at row l / 4 + 8 * (i / 2) and column 2 * (l % 4) + i % 2. */
#include "engine.h"

enum Element { S8, U8, F16, BF16, TF32 };
enum { MAX_ROWS = 16, COLUMNS = 8, MAX_WORDS = 8 };

static void require_whole_warp(Warp *warp, Lanes lanes) {
  if (lanes != ALL_LANES) fault(warp, DIVERGENT_COLLECTIVE, __builtin_ctz(lanes));
}

/* Modes: as for a load, but the third is the number of matrices and the fourth transposes.
   Lanes 8 * i to 8 * i + 7 have the addresses of the rows of matrix i. */
HANDLER(load_matrix) {
  const u32 count = instruction->modes[2], transposed = instruction->modes[3];
  u64 addresses[WARP];
  char *places[WARP];
  require_whole_warp(warp, lanes);
  find_addresses(registers, instruction, count, addresses);
  if (instruction->modes[0] == GENERIC) EACH_LANE addresses[lane] -= SHARED_WINDOW;
  locate(warp, SHARED, READ, low_bits(8 * count), addresses, 16, places);
  for (u32 matrix = 0; matrix < count; matrix++) {
    u16(*result)[8] = OPERAND(matrix);
    char **rows = places + 8 * matrix;
    for (int row = 0; row < 8; row++) {
      if (!transposed) memcpy(result[row], rows[row], 16);
      else for (int i = 0; i < 8; i++) result[i][row] = ((u16 *)rows[row])[i];
    }
  }
}

typedef u32 Words[MAX_ROWS][MAX_WORDS];

/* Collects an operand from its registers, padded with zeros to the largest shape. */
static void gather(const char *registers, const Instruction *instruction, u32 first, u32 rows,
                   u32 words, Words matrix) {
  memset(matrix, 0, sizeof(Words));
  for (u32 word = 0; word < words; word += 4)
    for (u32 top = 0; top < rows; top += 8) {
      const u32(*tile)[4] = OPERAND(first++);
      for (int row = 0; row < 8; row++) memcpy(&matrix[top + row][word], tile[row], 16);
    }
}

static void widen_bytes(const void *from, enum Element element, int count, s16 *restrict to) {
  if (element == S8) for (int i = 0; i < count; i++) to[i] = ((const s8 *)from)[i];
  else for (int i = 0; i < count; i++) to[i] = ((const u8 *)from)[i];
}

static void multiply_integers(Words a, Words b, const u32 *modes, u32 sums[MAX_ROWS][COLUMNS]) {
  enum { DEPTH = 4 * MAX_WORDS };
  s16 left[MAX_ROWS][DEPTH], right[COLUMNS][DEPTH];
  widen_bytes(a, modes[2], MAX_ROWS * DEPTH, left[0]);
  widen_bytes(b, modes[3], COLUMNS * DEPTH, right[0]);
  for (u32 row = 0; row < modes[0]; row++)
    for (int column = 0; column < COLUMNS; column++) {
      s32 product = 0;
      for (int k = 0; k < DEPTH; k++) product += left[row][k] * right[column][k];
      s64 sum = (s64)(s32)sums[row][column] + product;
      sums[row][column] = modes[5] ? clamp(sum, INT32_MIN, INT32_MAX) : sum;
    }
}

/* The tensor cores ignore the low 13 bits of a tf32 operand. */
static void widen_floats(const void *from, enum Element element, int words, f32 *restrict to) {
  const u16 *halves = from;
  if (element == F16) for (int i = 0; i < 2 * words; i++) to[i] = read_f16(halves[i]);
  else if (element == BF16) for (int i = 0; i < 2 * words; i++) to[i] = read_bf16(halves[i]);
  else for (int i = 0; i < words; i++) to[i] = read_f32(((const u32 *)from)[i] & ~0x1fffu);
}

static void multiply_floats(Words a, Words b, const u32 *modes, u32 sums[MAX_ROWS][COLUMNS]) {
  const int depth = modes[2] == TF32 ? MAX_WORDS : 2 * MAX_WORDS;
  f32 left[MAX_ROWS * 2 * MAX_WORDS], right[COLUMNS * 2 * MAX_WORDS];
  f32 __attribute__((vector_size(4 * COLUMNS))) across[2 * MAX_WORDS], total;
  widen_floats(a, modes[2], MAX_ROWS * MAX_WORDS, left);
  widen_floats(b, modes[3], COLUMNS * MAX_WORDS, right);
  for (int k = 0; k < depth; k++)
    for (int column = 0; column < COLUMNS; column++) across[k][column] = right[column * depth + k];
  for (int row = 0; row < MAX_ROWS; row++) {
    memcpy(&total, sums[row], sizeof total);
    for (int k = 0; k < depth; k++) total += left[row * depth + k] * across[k];
    memcpy(sums[row], &total, sizeof total);
  }
}

static inline u32 *sum_of(u32 sums[MAX_ROWS][COLUMNS], int lane, int element) {
  return &sums[lane / 4 + 8 * (element / 2)][2 * (lane % 4) + element % 2];
}

/* Modes: the rows of A and the words in each, the elements of A and of B, whether the sums are
   pairs of f16, and whether they saturate. Operands: the registers of D, A, B and C. */
HANDLER(multiply_matrices) {
  const u32 *modes = instruction->modes, rows = modes[0], words = modes[1], halves = modes[4];
  const u32 elements = rows / 4, first_a = elements >> halves;
  const u32 first_b = first_a + rows * words / WARP, first_c = first_b + words / 4;
  Words a, b;
  u32 sums[MAX_ROWS][COLUMNS];
  require_whole_warp(warp, lanes);
  gather(registers, instruction, first_a, rows, words, a);
  gather(registers, instruction, first_b, COLUMNS, words, b);
  for (u32 i = 0; i < elements; i++) {
    const void *c = OPERAND(first_c + (i >> halves));
    if (!halves) EACH_LANE *sum_of(sums, lane, i) = ((const u32 *)c)[lane];
    else EACH_LANE *sum_of(sums, lane, i) = write_f32(read_f16(((const u16 *)c)[2 * lane + i % 2]));
  }
  (modes[2] <= U8 ? multiply_integers : multiply_floats)(a, b, modes, sums);
  for (u32 i = 0; i < elements; i++) {
    void *d = OPERAND(i >> halves);
    if (!halves) EACH_LANE ((u32 *)d)[lane] = *sum_of(sums, lane, i);
    else EACH_LANE ((u16 *)d)[2 * lane + i % 2] = write_f16(read_f32(*sum_of(sums, lane, i)));
  }
  warp->block->launch->counters.matrix_instructions++;
}
