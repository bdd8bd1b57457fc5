/* The functions of a CUDA library. Creating a context opens the driver, uploads the weights and
 * captures the launches as a graph; a run copies the inputs in and replays that graph. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

#include "cuda_driver.h"
#include "cuda_plan.h"
#include "status.h"

#define FIRST_OUTPUT (FIRST_INPUT + convoy_plan.input_count)
#define BUFFER_COUNT (FIRST_OUTPUT + convoy_plan.output_count)
#define DECLARE_FUNCTION(name, ...) CUresult (*name)(__VA_ARGS__);

struct context {
  /* If a profiler points this first field at a table, a run leaves each launch's time there. */
  int64_t *step_nanoseconds;
  struct { DRIVER_FUNCTIONS(DECLARE_FUNCTION) } driver;
  CUdevice device;
  CUcontext cuda;
  bool retains_primary;
  CUmodule module;
  CUstream stream;
  CUgraphExec graph;
  CUdeviceptr *buffers;
  CUfunction *kernels;    /* For each launch. */
  CUevent *events;        /* Before each launch and after the last, once they are profiled. */
  CUdeviceptr *arguments; /* Of all the launches, */
  void **parameters;      /* and a pointer to each, which is how the driver takes them. */
};

static _Atomic(const char *) last_driver_complaint;

static int status_of(struct context *context, CUresult result) {
  switch (result) {
  case CUDA_SUCCESS: return CONVOY_OK;
  case CUDA_ERROR_OUT_OF_MEMORY: return CONVOY_DEVICE_MEMORY;
  case CUDA_ERROR_NO_DEVICE: return CONVOY_NO_DRIVER;
  case CUDA_ERROR_NO_BINARY_FOR_GPU:
  case CUDA_ERROR_UNSUPPORTED_PTX_VERSION: return CONVOY_DEVICE_TOO_OLD;
  }
  const char *complaint = NULL;
  context->driver.cuGetErrorString(result, &complaint);
  last_driver_complaint = complaint;
  return CONVOY_DEVICE_ERROR;
}

#define CALL(function, ...) status_of(context, context->driver.function(__VA_ARGS__))
#define CHECK(call)                                \
  do {                                             \
    int status_ = (call);                          \
    if (status_ != CONVOY_OK) return status_;      \
  } while (0)
#define TRY(...) CHECK(CALL(__VA_ARGS__))

/* The driver stays loaded: unloading it is not safe. */
static int open_driver(struct context *context) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library) return CONVOY_NO_DRIVER;
#define FIND_FUNCTION(name, ...) \
  if (!(context->driver.name = dlsym(library, #name))) return CONVOY_DEVICE_TOO_OLD;
  DRIVER_FUNCTIONS(FIND_FUNCTION)
  return context->driver.cuInit(0) == CUDA_SUCCESS ? CONVOY_OK : CONVOY_NO_DRIVER;
}

/* The caller's current CUDA context if there is one, and else the first device's primary one. */
static int choose_device(struct context *context) {
  CUcontext current;
  int major, minor;
  TRY(cuCtxGetCurrent, &current);
  CHECK(current ? CALL(cuCtxGetDevice, &context->device) : CALL(cuDeviceGet, &context->device, 0));
  TRY(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, context->device);
  TRY(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, context->device);
  if (10 * major + minor < convoy_plan.sm) return CONVOY_DEVICE_TOO_OLD;
  if (!current) {
    TRY(cuDevicePrimaryCtxRetain, &current, context->device);
    context->retains_primary = true;
  }
  context->cuda = current;
  return CONVOY_OK;
}

/* Gives the thread back its own CUDA context, and passes the status on. */
static int leave(struct context *context, int status) {
  CUcontext popped;
  context->driver.cuCtxPopCurrent_v2(&popped);
  return status;
}

static int load_kernels(struct context *context) {
  if (convoy_plan.launch_count == 0) return CONVOY_OK;
  TRY(cuModuleLoadData, &context->module, convoy_ptx);
  for (int32_t i = 0; i < convoy_plan.launch_count; i++) {
    const struct launch *launch = &convoy_plan.launches[i];
    const char *name = convoy_kernel_names + launch->name_offset;
    TRY(cuModuleGetFunction, &context->kernels[i], context->module, name);
    if (launch->most_shared_bytes)
      TRY(cuFuncSetAttribute, context->kernels[i], CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
          launch->most_shared_bytes);
  }
  return CONVOY_OK;
}

static int clear_status(struct context *context, CUstream stream) {
  TRY(cuMemsetD32Async, context->buffers[ARENA], 0, 1, stream);
  return CALL(cuStreamSynchronize, stream);
}

static int fill_memory(struct context *context) {
  for (int32_t i = 0; i < BUFFER_COUNT; i++)
    if (convoy_buffers[i].bytes) TRY(cuMemAlloc_v2, &context->buffers[i], convoy_buffers[i].bytes);
  for (int32_t i = 0; i < convoy_plan.argument_count; i++) {
    const struct argument *argument = &convoy_arguments[i];
    context->arguments[i] = context->buffers[argument->buffer] + argument->offset;
    context->parameters[i] = &context->arguments[i];
  }
  if (convoy_buffers[WEIGHTS].bytes)
    TRY(cuMemcpyHtoDAsync_v2, context->buffers[WEIGHTS], convoy_weights,
        convoy_buffers[WEIGHTS].bytes, context->stream);
  return clear_status(context, context->stream);
}

/* With `events`, one is recorded on each side of every launch. */
static int launch_kernels(struct context *context, CUstream stream, CUevent *events) {
  if (events) TRY(cuEventRecord, events[0], stream);
  for (int32_t i = 0; i < convoy_plan.launch_count; i++) {
    const struct launch *launch = &convoy_plan.launches[i];
    const uint32_t *grid = launch->grid, *block = launch->block;
    TRY(cuLaunchKernel, context->kernels[i], grid[0], grid[1], grid[2], block[0], block[1],
        block[2], launch->shared_bytes, stream, context->parameters + launch->first_argument, NULL);
    if (events) TRY(cuEventRecord, events[i + 1], stream);
  }
  return CONVOY_OK;
}

static int capture_graph(struct context *context) {
  CUgraph graph = NULL;
  TRY(cuStreamBeginCapture_v2, context->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  int status = launch_kernels(context, context->stream, NULL);
  CUresult ended = context->driver.cuStreamEndCapture(context->stream, &graph);
  if (status == CONVOY_OK) status = status_of(context, ended);
  if (status == CONVOY_OK) status = CALL(cuGraphInstantiateWithFlags, &context->graph, graph, 0);
  if (graph) context->driver.cuGraphDestroy(graph);
  return status;
}

static int prepare(struct context *context) {
  TRY(cuStreamCreate, &context->stream, CU_STREAM_NON_BLOCKING);
  CHECK(load_kernels(context));
  CHECK(fill_memory(context));
  return capture_graph(context);
}

static int start(struct context *context) {
  CHECK(open_driver(context));
  CHECK(choose_device(context));
  TRY(cuCtxPushCurrent_v2, context->cuda);
  return leave(context, prepare(context));
}

static void release(struct context *context) {
  if (context->graph) context->driver.cuGraphExecDestroy(context->graph);
  for (int32_t i = 0; i < BUFFER_COUNT; i++)
    if (context->buffers[i]) context->driver.cuMemFree_v2(context->buffers[i]);
  for (int32_t i = 0; i <= convoy_plan.launch_count; i++)
    if (context->events[i]) context->driver.cuEventDestroy_v2(context->events[i]);
  if (context->module) context->driver.cuModuleUnload(context->module);
  if (context->stream) context->driver.cuStreamDestroy_v2(context->stream);
}

static void destroy(struct context *context) {
  if (!context) return;
  if (context->cuda && context->driver.cuCtxPushCurrent_v2(context->cuda) == CUDA_SUCCESS) {
    release(context);
    leave(context, CONVOY_OK);
  }
  if (context->retains_primary) context->driver.cuDevicePrimaryCtxRelease_v2(context->device);
  free(context);
}

/* One allocation holds the context and its tables, whose entries all have 8 bytes. */
static struct context *allocate(void) {
  size_t launches = convoy_plan.launch_count, arguments = convoy_plan.argument_count;
  size_t entries = BUFFER_COUNT + launches + (launches + 1) + 2 * arguments;
  struct context *context = calloc(1, sizeof *context + entries * sizeof(CUdeviceptr));
  if (!context) return NULL;
  context->buffers = (CUdeviceptr *)(context + 1);
  context->kernels = (CUfunction *)(context->buffers + BUFFER_COUNT);
  context->events = (CUevent *)(context->kernels + launches);
  context->arguments = (CUdeviceptr *)(context->events + launches + 1);
  context->parameters = (void **)(context->arguments + arguments);
  return context;
}

int PUBLIC(create)(struct context **out, int threads) {
  if (!out) return CONVOY_INVALID_ARGUMENT;
  *out = NULL;
  if (threads < 0) return CONVOY_INVALID_ARGUMENT;
  struct context *context = allocate();
  if (!context) return CONVOY_OUT_OF_MEMORY;
  int status = start(context);
  if (status == CONVOY_OK) *out = context;
  else destroy(context);
  return status;
}

static bool are_usable(const void *const *pointers, int32_t first, int32_t end) {
  for (int32_t i = first; i < end; i++) {
    if (!pointers) return false;
    uintptr_t address = (uintptr_t)pointers[i - first];
    const struct buffer *buffer = &convoy_buffers[i];
    if (buffer->bytes && (!address || address % buffer->alignment)) return false;
  }
  return true;
}

static int enter(struct context *context, const void *const *inputs, void *const *outputs) {
  if (!context || !are_usable(inputs, FIRST_INPUT, FIRST_OUTPUT) ||
      !are_usable((const void *const *)outputs, FIRST_OUTPUT, BUFFER_COUNT))
    return CONVOY_INVALID_ARGUMENT;
  return CALL(cuCtxPushCurrent_v2, context->cuda);
}

/* Waits for the stream, and returns what the kernels have reported since the last wait. */
static int finish(struct context *context, CUstream stream) {
  int32_t reported = CONVOY_OK;
  TRY(cuMemcpyDtoHAsync_v2, &reported, context->buffers[ARENA], sizeof reported, stream);
  TRY(cuStreamSynchronize, stream);
  if (reported != CONVOY_OK) CHECK(clear_status(context, stream));
  return reported;
}

/* This follows a run of the graph, so the host queues launches while the device is still busy,
 * and little of the host's delay gets into their times. */
static int profile(struct context *context) {
  CUevent *events = context->events;
  for (int32_t i = 0; i <= convoy_plan.launch_count; i++)
    if (!events[i]) TRY(cuEventCreate, &events[i], 0);
  CHECK(launch_kernels(context, context->stream, events));
  TRY(cuStreamSynchronize, context->stream);
  for (int32_t i = 0; i < convoy_plan.launch_count; i++) {
    float milliseconds;
    TRY(cuEventElapsedTime, &milliseconds, events[i], events[i + 1]);
    context->step_nanoseconds[i] = milliseconds * 1e6;
  }
  return CONVOY_OK;
}

static int run_from_host(struct context *context, const void *const *inputs, void *const *outputs) {
  const CUdeviceptr *buffers = context->buffers;
  CUstream stream = context->stream;
  for (int32_t i = FIRST_INPUT; i < FIRST_OUTPUT; i++)
    if (buffers[i])
      TRY(cuMemcpyHtoDAsync_v2, buffers[i], inputs[i - FIRST_INPUT], convoy_buffers[i].bytes,
          stream);
  TRY(cuGraphLaunch, context->graph, stream);
  if (context->step_nanoseconds) CHECK(profile(context));
  for (int32_t i = FIRST_OUTPUT; i < BUFFER_COUNT; i++)
    if (buffers[i])
      TRY(cuMemcpyDtoHAsync_v2, outputs[i - FIRST_OUTPUT], buffers[i], convoy_buffers[i].bytes,
          stream);
  return finish(context, stream);
}

/* The graph's pointers are fixed, so the caller's buffers are copied, and may lie anywhere. */
static int queue_on_device(struct context *context, const void *const *inputs, void *const *outputs,
                           CUstream stream) {
  const CUdeviceptr *buffers = context->buffers;
  CUstreamCaptureStatus capture;
  TRY(cuStreamIsCapturing, stream, &capture);
  for (int32_t i = FIRST_INPUT; i < FIRST_OUTPUT; i++)
    if (buffers[i])
      TRY(cuMemcpyDtoDAsync_v2, buffers[i], (CUdeviceptr)inputs[i - FIRST_INPUT],
          convoy_buffers[i].bytes, stream);
  /* A graph cannot be launched into the caller's own capture, but its kernels can. */
  CHECK(capture == CU_STREAM_CAPTURE_STATUS_NONE ? CALL(cuGraphLaunch, context->graph, stream)
                                                 : launch_kernels(context, stream, NULL));
  for (int32_t i = FIRST_OUTPUT; i < BUFFER_COUNT; i++)
    if (buffers[i])
      TRY(cuMemcpyDtoDAsync_v2, (CUdeviceptr)outputs[i - FIRST_OUTPUT], buffers[i],
          convoy_buffers[i].bytes, stream);
  return CONVOY_OK;
}

int PUBLIC(run)(struct context *context, const void *const *inputs, void *const *outputs) {
  CHECK(enter(context, inputs, outputs));
  return leave(context, run_from_host(context, inputs, outputs));
}

int PUBLIC(run_device)(struct context *context, const void *const *inputs, void *const *outputs,
                       void *stream) {
  CHECK(enter(context, inputs, outputs));
  return leave(context, queue_on_device(context, inputs, outputs, stream));
}

int PUBLIC(wait)(struct context *context, void *stream) {
  if (!context) return CONVOY_INVALID_ARGUMENT;
  TRY(cuCtxPushCurrent_v2, context->cuda);
  return leave(context, finish(context, stream));
}

void PUBLIC(destroy)(struct context *context) { destroy(context); }

const char *PUBLIC(signature)(void) { return convoy_signature; }

const char *PUBLIC(error)(int status) {
  const char *complaint = status == CONVOY_DEVICE_ERROR ? last_driver_complaint : NULL;
  return complaint ? complaint : convoy_status_message(status);
}
