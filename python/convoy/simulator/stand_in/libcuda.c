/* A stand-in for NVIDIA's libcuda.so.1. It sends each call over a socket to driver.py. */
#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "cuda_driver.h"

#pragma GCC visibility push(default)
#define DECLARE_FUNCTION(name, ...) CUresult name(__VA_ARGS__);
DRIVER_FUNCTIONS(DECLARE_FUNCTION)
CUresult cuDeviceGetName(char *, int, CUdevice);
#pragma GCC visibility pop

/* The low bits of a function's handle count its parameters, which must all have 8 bytes. */
#define PARAMETER_COUNT(function) ((uintptr_t)(function) & 0xffff)

/* serving.py has the same layouts. Each is followed by `data_bytes` of data. */
struct request {
  char name[32];
  uint64_t thread, data_bytes, word_count, words[9];
};
struct reply {
  uint64_t result, data_bytes;
};

static bool transfer(int socket, char *data, size_t bytes, bool sending) {
  while (bytes) {
    ssize_t done = sending ? send(socket, data, bytes, MSG_NOSIGNAL) : recv(socket, data, bytes, 0);
    if (done <= 0 && (done == 0 || errno != EINTR)) return false;
    if (done > 0) data += done, bytes -= done;
  }
  return true;
}

/* Of the reply's data, `out` gets the first `out_bytes`. The rest must be at most a word. */
static CUresult forward(const char *name, void *out, size_t out_bytes, const void *data,
                        size_t data_bytes, const uint64_t *words, size_t word_count) {
  static pthread_mutex_t busy = PTHREAD_MUTEX_INITIALIZER;
  const char *setting = getenv("CONVOY_SIMULATOR_SOCKET");
  if (!setting) return CUDA_ERROR_NO_DEVICE;
  int socket = atoi(setting);
  struct request request = {"", (uintptr_t)pthread_self(), data_bytes, word_count};
  struct reply reply = {0};
  uint64_t spare;
  strcpy(request.name, name);
  memcpy(request.words, words, word_count * sizeof *words);
  pthread_mutex_lock(&busy);
  bool answered = transfer(socket, (char *)&request, sizeof request, true) &&
                  transfer(socket, (char *)data, data_bytes, true) &&
                  transfer(socket, (char *)&reply, sizeof reply, false);
  size_t kept = reply.data_bytes < out_bytes ? reply.data_bytes : out_bytes;
  answered = answered && reply.data_bytes - kept <= sizeof spare &&
             transfer(socket, out, kept, false) &&
             transfer(socket, (char *)&spare, reply.data_bytes - kept, false);
  pthread_mutex_unlock(&busy);
  return answered ? reply.result : CUDA_ERROR_NO_DEVICE;
}

#define W(value) ((uint64_t)(value))
#define WORDS(...) (uint64_t[]){__VA_ARGS__}, sizeof((uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t)
#define DO(...) { return forward(__func__, NULL, 0, NULL, 0, WORDS(__VA_ARGS__)); }
#define GET(...) { return forward(__func__, out, sizeof *out, NULL, 0, WORDS(__VA_ARGS__)); }

CUresult cuInit(unsigned flags) DO(flags)
CUresult cuDeviceGet(CUdevice *out, int ordinal) GET(ordinal)
CUresult cuDeviceGetAttribute(int *out, CUdevice_attribute which, CUdevice device)
    GET(which, device)
CUresult cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice device) GET(device)
CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) DO(device)
CUresult cuCtxGetCurrent(CUcontext *out) GET()
CUresult cuCtxGetDevice(CUdevice *out) GET()
CUresult cuCtxPushCurrent_v2(CUcontext context) DO(W(context))
CUresult cuCtxPopCurrent_v2(CUcontext *out) GET()
CUresult cuModuleUnload(CUmodule module) DO(W(module))
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value)
    DO(W(function), which, value)
CUresult cuMemAlloc_v2(CUdeviceptr *out, size_t bytes) GET(bytes)
CUresult cuMemFree_v2(CUdeviceptr address) DO(address)
CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
    DO(to, from, bytes, W(stream))
CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream)
    DO(to, value, count, W(stream))
CUresult cuStreamCreate(CUstream *out, unsigned flags) GET(flags)
CUresult cuStreamDestroy_v2(CUstream stream) DO(W(stream))
CUresult cuStreamSynchronize(CUstream stream) DO(W(stream))
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *out) GET(W(stream))
CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) DO(W(stream), mode)
CUresult cuStreamEndCapture(CUstream stream, CUgraph *out) GET(W(stream))
CUresult cuGraphInstantiateWithFlags(CUgraphExec *out, CUgraph graph, unsigned long long flags)
    GET(W(graph), flags)
CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) DO(W(graph), W(stream))
CUresult cuGraphDestroy(CUgraph graph) DO(W(graph))
CUresult cuGraphExecDestroy(CUgraphExec graph) DO(W(graph))
CUresult cuEventCreate(CUevent *out, unsigned flags) GET(flags)
CUresult cuEventRecord(CUevent event, CUstream stream) DO(W(event), W(stream))
CUresult cuEventElapsedTime(float *out, CUevent start, CUevent end) GET(W(start), W(end))
CUresult cuEventDestroy_v2(CUevent event) DO(W(event))

CUresult cuGetErrorString(CUresult result, const char **out) {
  *out = "the simulated driver refused a call";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *out, int room, CUdevice device) {
  return forward(__func__, out, room, NULL, 0, WORDS(room, device));
}

CUresult cuModuleLoadData(CUmodule *out, const void *ptx) {
  return forward(__func__, out, sizeof *out, ptx, strlen(ptx), WORDS());
}

CUresult cuModuleGetFunction(CUfunction *out, CUmodule module, const char *name) {
  return forward(__func__, out, sizeof *out, name, strlen(name), WORDS(W(module)));
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
  return forward(__func__, NULL, 0, from, bytes, WORDS(to, W(stream)));
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return forward(__func__, to, bytes, NULL, 0, WORDS(from, bytes, W(stream)));
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra) {
  size_t count = PARAMETER_COUNT(function);
  uint64_t values[count + 1];
  for (size_t i = 0; i < count; i++) memcpy(&values[i], parameters[i], sizeof *values);
  return forward(__func__, NULL, 0, values, count * sizeof *values,
                 WORDS(W(function), W(stream), shared_bytes, grid_x, grid_y, grid_z, block_x,
                       block_y, block_z));
}
