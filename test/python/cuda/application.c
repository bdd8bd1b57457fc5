/* Uses a library as an application would, with NVIDIA's own header. Prints what it finds. */
#include <cuda.h>
#include <stdio.h>
#include <string.h>

#include "net.h"

static net_context *context;
static int index_[32];
static float y[32];

static int report(const char *what, int status) {
  printf("%s: %s, y[0] = %g\n", what, net_error(status), y[0]);
  return status;
}

static int run_with(int last_index) {
  index_[31] = last_index;
  return net_run(context, (const void *[]){index_, NULL}, (void *[]){y});
}

static void from_host(void) {
  report("good", run_with(3));
  report("bad", run_with(64));
  report("good again", run_with(4));
  report("null", net_run(context, (const void *[]){NULL, NULL}, (void *[]){y}));
  report("misaligned", net_run(context, (const void *[]){(char *)index_ + 1, NULL}, (void *[]){y}));
}

static void from_device(void) {
  CUcontext cuda;
  CUstream stream;
  CUdeviceptr memory;
  CUgraph graph;
  CUgraphExec executable;
  cuDevicePrimaryCtxRetain(&cuda, 0);
  cuCtxPushCurrent(cuda);
  cuStreamCreate(&stream, 0);
  cuMemAlloc(&memory, 4 + sizeof index_ + sizeof y);
  CUdeviceptr in = memory + 4, out = in + sizeof index_;
  const void *inputs[] = {(void *)in, NULL};
  void *outputs[] = {(void *)out};

  cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  report("capture", net_run_device(context, inputs, outputs, stream));
  cuStreamEndCapture(stream, &graph);
  cuGraphInstantiateWithFlags(&executable, graph, 0);
  for (int round = 0; round < 3; round++) {
    index_[31] = (int[]){5, 6, -1}[round];
    cuMemcpyHtoDAsync(in, index_, sizeof index_, stream);
    if (round == 0) cuGraphLaunch(executable, stream);
    else net_run_device(context, inputs, outputs, stream);
    int status = net_wait(context, stream);
    if (status == 0) cuMemcpyDtoHAsync(y, out, sizeof y, stream);
    cuStreamSynchronize(stream);
    report(round == 0 ? "replay" : "queue", status);
  }
}

int main(int count, char **words) {
  int status = net_create(&context, 0);
  if (status) return report(context ? "left a context" : "create", status);
  if (strcmp(words[1], "host") == 0) from_host();
  if (strcmp(words[1], "device") == 0) from_device();
  if (strcmp(words[1], "once") == 0) status = report("run", run_with(3));
  net_destroy(context);
  return status;
}
