/* PTX's scalar types, and the helpers that the table of semantics uses. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef unsigned __int128 u128;
typedef int8_t s8;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;
typedef __int128 s128;
typedef u32 pred;
typedef float f32;
typedef double f64;
/* Computing in double and rounding once, on writing, gives the correctly rounded result. */
typedef double f16;
typedef double bf16;

#define BIT_CAST(To, From, value) (((union { From from; To to; }){.from = (value)}).to)
#define MATH(function) __builtin_elementwise_##function

/* read_T takes a value from a register's bits; write_T gives the bits, extended as T is. */
#define INTEGER_ACCESS(T)                                  \
  static inline T read_##T(T bits) { return bits; }        \
  static inline T write_##T(T value) { return value; }
INTEGER_ACCESS(u8) INTEGER_ACCESS(u16) INTEGER_ACCESS(u32) INTEGER_ACCESS(u64)
INTEGER_ACCESS(s8) INTEGER_ACCESS(s16) INTEGER_ACCESS(s32) INTEGER_ACCESS(s64)

static inline pred read_pred(u32 bits) { return bits & 1; }
static inline u32 write_pred(pred value) { return value & 1; }
static inline f32 read_f32(u32 bits) { return BIT_CAST(f32, u32, bits); }
static inline u32 write_f32(f32 value) { return BIT_CAST(u32, f32, value); }
static inline f64 read_f64(u64 bits) { return BIT_CAST(f64, u64, bits); }
static inline u64 write_f64(f64 value) { return BIT_CAST(u64, f64, value); }
static inline f32 read_bf16(u16 bits) { return read_f32((u32)bits << 16); }

static inline f32 read_f16(u16 bits) {
  u32 magnitude = bits & 0x7fff;
  u32 rebias = magnitude >= 0x7c00 ? 224 : 112;
  u32 wide = magnitude < 0x400 ? write_f32((s32)magnitude * 0x1p-24f)
                               : (magnitude << 13) + (rebias << 23);
  return read_f32(wide | (u32)(bits & 0x8000) << 16);
}

/* Rounds to a shorter fraction, in the current mode, by adding a number whose last bit weighs
   as much as the last bit to keep. */
static inline f64 shorten(f64 value, int fraction_bits, int lowest_exponent) {
  s64 exponent = (s64)(write_f64(value) >> 52 & 0x7ff) - 1023;
  exponent = exponent < lowest_exponent ? lowest_exponent : exponent > 200 ? 200 : exponent;
  f64 big = MATH(copysign)(read_f64((u64)(exponent + 1023 + 52 - fraction_bits) << 52), value);
  return MATH(copysign)(value + big - big, value);
}

static inline u16 write_f16(f64 value) {
  f32 scaled = shorten(value, 10, -14) * 0x1p112; /* overflows exactly when f16 does */
  u32 sign = write_f32(scaled) >> 16 & 0x8000;
  f32 magnitude = MATH(abs)(scaled);
  if (value != value) return 0x7fff;
  if (magnitude < 0x1p98f) return sign | (s32)(magnitude * 0x1p-88f);
  return sign | ((write_f32(magnitude) >> 13) - (224 << 10));
}

static inline u16 write_bf16(f64 value) {
  return value != value ? 0x7fff : write_f32(shorten(value, 7, -126)) >> 16;
}

static inline u32 round_to_tf32(f32 value) {
  return value != value ? 0x7fffe000 : (write_f32(value) + 0x1000) & ~0x1fffu;
}

#define FLUSH(T, smallest_normal) \
  static inline T flush_##T(T x) { return MATH(abs)(x) < smallest_normal ? x * 0 : x; }
FLUSH(f16, 0x1p-14) FLUSH(bf16, 0x1p-126) FLUSH(f32, 0x1p-126f) FLUSH(f64, 0x1p-1022)

#define TYPES(Type) typedef Type T
#define INTEGER_TYPES(Unsigned, Wide)                        \
  typedef Unsigned U;                                        \
  typedef Wide W;                                            \
  enum { BITS = 8 * sizeof(T), SIGNED = (T)-1 < 0 };         \
  const T HIGHEST = (U)-1 >> SIGNED, LOWEST = ~HIGHEST

#define clamp(x, low, high) ((x) < (low) ? (low) : (x) > (high) ? (high) : (x))
#define SAT(x) ((x) > 1 ? 1 : (x) > 0 ? (x) : 0)
#define RELU(x) ((x) <= 0 ? 0 : (x))
/* Like `<`, but -0 is below +0. */
#define BELOW(x, y) ((x) < (y) || ((x) == (y) && __builtin_signbit(x)))
/* Byte n of a 32-bit word, extended as the word's type is. */
#define BYTE(x, n) ((x) << (24 - 8 * (n)) >> 24)
/* A whole float to the integer type T. */
#define SATURATE(x, float_bits)                                                 \
  ((x) != (x)       ? (BITS == 64 || float_bits == 64 ? (T)((U)1 << (BITS - 1)) : 0) \
   : (x) <= LOWEST  ? LOWEST                                                    \
   : (x) >= HIGHEST ? HIGHEST                                                   \
                    : (T)(x))

static inline s32 top_bit(u64 x) { return x ? 63 - __builtin_clzll(x) : -1; }
static inline u64 low_bits(u32 count) { return count < 64 ? ((u64)1 << count) - 1 : ~(u64)0; }

/* `x` is already extended to 64 bits. */
static inline u64 extract_field(u64 x, u32 start, u32 length, bool is_signed) {
  u64 shifted = start < 64 ? x >> start : 0;
  if (is_signed) shifted = (s64)x >> (start < 63 ? start : 63);
  u64 mask = low_bits(length), sign = mask ^ mask >> 1;
  return is_signed && shifted & sign ? shifted | ~mask : shifted & mask;
}

static inline u64 insert_field(u64 field, u64 into, u32 start, u32 length) {
  if (start >= 64) return into;
  u64 mask = low_bits(length) << start;
  return (into & ~mask) | (field << start & mask);
}

static inline u32 select_byte(u32 low, u32 high, u32 selector) {
  u32 byte = (selector & 4 ? high : low) >> 8 * (selector & 3) & 255;
  return selector & 8 ? (byte >> 7) * 255 : byte;
}

static inline u32 permute_bytes(u32 low, u32 high, u32 selectors) {
  return select_byte(low, high, selectors) | select_byte(low, high, selectors >> 4) << 8 |
         select_byte(low, high, selectors >> 8) << 16 |
         select_byte(low, high, selectors >> 12) << 24;
}

static inline u32 look_up_bits(u32 a, u32 b, u32 c, u32 table) {
  u32 result = 0;
  for (int row = 0; row < 8; row++)
    if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  return result;
}
