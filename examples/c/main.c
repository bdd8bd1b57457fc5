/* Runs a classifier with one float input and one float output, on all cores.
 *
 *   convoy compile model.onnx -o net.so
 *   cc main.c -I. ./net.so -o classify
 *   ./classify input.bin
 */
#include "classify.h"

int main(int argc, char **argv) {
  if (!read_input(argc, argv)) return 2;

  net_context *context;
  int status = net_create(&context, 0);
  if (status == NET_OK) status = net_run(context, inputs, outputs);
  net_destroy(context);
  return report(status);
}
