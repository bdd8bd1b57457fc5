/* The same classifier as on a small device: the model takes no heap, no threads and no libm.
 *
 *   convoy compile model.onnx -o net.a
 *   cc no_heap.c -I. net.a -o classify_no_heap
 */
#include "classify.h"

static _Alignas(NET_ARENA_ALIGN) unsigned char arena[NET_ARENA_BYTES];

int main(int argc, char **argv) {
  if (!read_input(argc, argv)) return 2;
  return report(net_run_in(arena, inputs, outputs));
}
