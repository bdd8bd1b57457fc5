/* Runs the network on four patterns, with no operating system, no heap and no libc. */
#include <stdint.h>

#include "board.h"
#include "net.h"

enum { SIDE = 16, DIRECTIONS = NET_OUTPUT_0_BYTES };

static const struct {
  const char *name;
  int down, across; /* How far the pattern moves on with each row and each column. */
} directions[DIRECTIONS] = {
    {"horizontal", 1, 0}, {"vertical", 0, 1}, {"falling", 1, 3}, {"rising", 1, 1}};

static _Alignas(NET_ARENA_ALIGN) uint8_t arena[NET_ARENA_BYTES];
static int8_t image[SIDE][SIDE], scores[DIRECTIONS];

int main(void) {
  for (int drawn = 0; drawn < DIRECTIONS; drawn++) {
    for (int y = 0; y < SIDE; y++)
      for (int x = 0; x < SIDE; x++)
        image[y][x] = (y * directions[drawn].down + x * directions[drawn].across) % 4 ? 0 : 100;

    int status = net_run_in(arena, (const void *[]){image}, (void *[]){scores});
    if (status != NET_OK) {
      print(net_error(status));
      return 1;
    }

    int best = 0;
    for (int i = 1; i < DIRECTIONS; i++)
      if (scores[i] > scores[best]) best = i;
    print("drew "), print(directions[drawn].name);
    print(" stripes, and saw "), print(directions[best].name), print("\n");
  }
  return 0;
}
