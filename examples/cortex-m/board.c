/* What a chip vendor's start-up code does, and a console through semihosting. */
#include "board.h"

#include <stdint.h>

#define CPACR (*(volatile uint32_t *)0xe000ed88)

enum { SYS_WRITE0 = 0x04, SYS_EXIT = 0x18, APPLICATION_EXIT = 0x20026, RUN_TIME_ERROR = 0x20023 };

extern volatile uint32_t data_start[], data_end[], data_in_flash[], bss_start[], bss_end[];
extern uint32_t stack_top[];

int main(void);

static void semihost(uintptr_t call, uintptr_t argument) {
  register uintptr_t r0 __asm__("r0") = call, r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

void print(const char *text) { semihost(SYS_WRITE0, (uintptr_t)text); }

void reset(void) {
  CPACR |= 0xf << 20; /* The FPU, and Helium with it, is off until this. */
  __asm__ volatile("dsb; isb");
  for (volatile uint32_t *to = data_start, *from = data_in_flash; to < data_end;) *to++ = *from++;
  for (volatile uint32_t *to = bss_start; to < bss_end;) *to++ = 0;
  semihost(SYS_EXIT, main() ? RUN_TIME_ERROR : APPLICATION_EXIT);
}

static void fault(void) { semihost(SYS_EXIT, RUN_TIME_ERROR); }

__attribute__((section(".vectors"), used)) static const void *const vectors[] = {
    stack_top, reset, fault, fault};
