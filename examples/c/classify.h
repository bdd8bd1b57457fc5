/* The buffers, input and output of both example programs. */
#include <stdio.h>

#include "net.h"

#if NET_INPUT_COUNT != 1 || NET_OUTPUT_COUNT != 1
#error "this example is for a model with one input and one output"
#endif

static float image[NET_INPUT_0_BYTES / sizeof(float)];
static float scores[NET_OUTPUT_0_BYTES / sizeof(float)];
static const void *const inputs[] = {image};
static void *const outputs[] = {scores};

/* The file holds raw floats, as numpy's `array.tofile` writes them. */
static int read_input(int argc, char **argv) {
  FILE *file = argc == 2 ? fopen(argv[1], "rb") : NULL;
  int is_whole = file && fread(image, sizeof image, 1, file) == 1 && fgetc(file) == EOF;
  if (file) fclose(file);
  if (!is_whole) fprintf(stderr, "usage: %s FILE, a file of %zu bytes\n", argv[0], sizeof image);
  return is_whole;
}

static int report(int status) {
  if (status != NET_OK) {
    fprintf(stderr, "%s\n", net_error(status));
    return 1;
  }
  size_t best = 0;
  for (size_t i = 1; i < sizeof scores / sizeof *scores; i++)
    if (scores[i] > scores[best]) best = i;
  printf("class %zu, score %g\n", best, scores[best]);
  return 0;
}
