// Contexts, modules, streams and graphs.
#pragma GCC visibility push(default)
#include <cuda.h>

#include "emulator/builtins.h"
#pragma GCC visibility pop

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "emulator/emulator.h"

using namespace dy2st::emulator;
using Work = std::function<void()>;

struct CUctx_st {};

struct CUfunc_st {
  unsigned long (*call)(const void*);  // Gives the size of its parameter.
  std::weak_ptr<void> module;
};

struct CUmod_st {
  std::shared_ptr<void> library;
  std::deque<CUfunc_st> functions;
};

// Its nodes run in the order in which they were added, so each must depend on the one before.
struct CUgraph_st {
  struct Contents {
    std::vector<Work> nodes;
    std::deque<std::pair<unsigned, unsigned>> conditions;  // Each value, and its default.
    std::deque<CUgraph_st> bodies;
    std::deque<std::vector<CUgraph>> lists;
  };

  void run() const {
    for (const Work& node : contents->nodes) node();
  }

  std::shared_ptr<Contents> contents = std::make_shared<Contents>();
};

struct CUgraphExec_st {
  CUgraph_st graph;
};

namespace {

struct Stream {
  std::deque<Work> waiting;
  CUgraph capturing = nullptr;
};

CUctx_st the_context;
thread_local CUcontext current = nullptr;
thread_local std::vector<CUcontext> earlier;
std::recursive_mutex mutex;
std::map<void*, Stream> streams;
bool is_in_graph = false;

CUresult status() { return static_cast<CUresult>(state().error); }
void need_context() { demand(current == &the_context, "the context is current"); }

void need_order(CUgraph graph, const CUgraphNode* after, size_t count) {
  const auto last = reinterpret_cast<CUgraphNode>(graph->contents->nodes.size());
  demand(last == nullptr ? count == 0 : count == 1 && *after == last,
         "a node follows the one before");
}

CUresult queued(CUstream stream, Work work) {
  need_context();
  enqueue(stream, std::move(work));
  return status();
}

void* host(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

}  // namespace

State* emulator_state() {
  static State all;
  return &all;
}

namespace dy2st::emulator {

void demand(bool condition, const char* rule) {
  if (condition) return;
  std::fprintf(stderr, "CUDA's rule is broken: %s\n", rule);
  std::abort();
}

void enqueue(void* stream, Work work) {
  const std::lock_guard lock(mutex);
  Stream& own = streams[stream];
  if (own.capturing != nullptr) return own.capturing->contents->nodes.push_back(std::move(work));
  state().last_stream = reinterpret_cast<int64_t>(stream);
  own.waiting.push_back(std::move(work));
  if (state().defers == 0) finish(stream);
}

void finish(void* stream) {
  const std::lock_guard lock(mutex);
  demand(streams[stream].capturing == nullptr, "nothing waits for a stream that is capturing");
  for (const Work& work : std::exchange(streams[stream].waiting, {})) work();
}

}  // namespace dy2st::emulator

void emulator_fail_assertion() { state().error = CUDA_ERROR_ASSERT; }

void cudaGraphSetConditional(unsigned long long condition, unsigned value) {
  demand(is_in_graph, "a condition is set from inside its graph");
  *reinterpret_cast<unsigned*>(condition) = value;
}

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) {
  return *version = static_cast<int>(state().driver_version), CUDA_SUCCESS;
}
CUresult cuGetErrorString(CUresult, const char** text) {
  return *text = "an emulated error", CUDA_SUCCESS;
}
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return *device = ordinal, CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) {
  return *context = &the_context, CUDA_SUCCESS;
}
CUresult cuCtxSetCurrent(CUcontext context) { return current = context, CUDA_SUCCESS; }
CUresult cuCtxPushCurrent(CUcontext context) {
  earlier.push_back(std::exchange(current, context));
  return CUDA_SUCCESS;
}
CUresult cuCtxPopCurrent(CUcontext*) {
  current = earlier.back();
  earlier.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9 : 0;
  return CUDA_SUCCESS;
}

// An image is its length, and then a shared library.
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  // Kernels find the built-in variables here.
  static void* const self = dlopen(EMULATOR_LIBRARY, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
  demand(self != nullptr, "the emulator has its own name");
  need_context();
  const std::lock_guard lock(mutex);
  size_t bytes = 0;
  std::memcpy(&bytes, image, sizeof bytes);
  *module = new CUmod_st();
  ++state().live_objects;
  if (bytes == 0) return CUDA_SUCCESS;
  const int file = memfd_create("module", 0);
  demand(std::cmp_equal(write(file, static_cast<const char*>(image) + sizeof bytes, bytes), bytes),
         "memory lasts");
  void* const library = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
  demand(library != nullptr, dlerror());
  (*module)->library = {library, [file](void* loaded) { dlclose(loaded), close(file); }};
  return CUDA_SUCCESS;
}

// The real one waits for the device.
CUresult cuModuleUnload(CUmodule module) {
  need_context();
  const std::lock_guard lock(mutex);
  for (const auto& [stream, own] : streams) {
    if (own.capturing == nullptr) finish(stream);
  }
  --state().live_objects;
  delete module;
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  void* const call = module->library
                         ? dlsym(module->library.get(), (std::string("call_") + name).c_str())
                         : nullptr;
  *function = &module->functions.emplace_back(
      CUfunc_st{reinterpret_cast<decltype(CUfunc_st::call)>(call), module->library});
  ++state().kernels;
  return call != nullptr || !module->library ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                        unsigned threads, unsigned threads_y, unsigned threads_z,
                        unsigned shared_bytes, CUstream stream, void** parameters, void** extra) {
  demand(blocks_y * blocks_z * threads_y * threads_z == 1 && shared_bytes == 0 && extra == nullptr,
         "a grid has one axis");
  const auto* const first = static_cast<const char*>(parameters[0]);
  const std::vector parameter(first, first + function->call(nullptr));
  ++state().launches;
  return queued(stream, [=, kernel = *function] {
    demand(!kernel.module.expired(), "a kernel's module is loaded");
    run_grid(blocks, threads, [&] { kernel.call(parameter.data()); });
  });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  const std::string staged(static_cast<const char*>(from), bytes);
  return queued(stream, [=] { std::memcpy(host(to), staged.data(), bytes); });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return queued(stream, [=] { std::memcpy(to, host(from), bytes); });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  demand(to + bytes <= from || from + bytes <= to, "a copy does not overlap its source");
  return queued(stream, [=] { std::memcpy(host(to), host(from), bytes); });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t bytes, CUstream stream) {
  return queued(stream, [=] { std::memset(host(to), byte, bytes); });
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  demand(flags == CU_STREAM_NON_BLOCKING,
         "a stream that captures does not wait for the default one");
  *stream = reinterpret_cast<CUstream>(new char);
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  ++state().waits;
  finish(stream);
  return status();
}

CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus* capture) {
  *capture =
      state().runs_kernels != 0 ? CU_STREAM_CAPTURE_STATUS_NONE : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  return status();
}

CUresult cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const CUgraphNode* after,
                                     const CUgraphEdgeData*, size_t count,
                                     CUstreamCaptureMode mode) {
  const std::lock_guard lock(mutex);
  demand(stream != nullptr && mode == CU_STREAM_CAPTURE_MODE_RELAXED,
         "the default stream is not captured");
  need_order(graph, after, count);
  demand(std::exchange(streams[stream].capturing, graph) == nullptr, "a stream captures one graph");
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  const std::lock_guard lock(mutex);
  *graph = std::exchange(streams[stream].capturing, nullptr);
  return *graph != nullptr ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_STATE;
}

CUresult cuGraphCreate(CUgraph* graph, unsigned) {
  return *graph = new CUgraph_st(), ++state().live_objects, CUDA_SUCCESS;
}
CUresult cuGraphDestroy(CUgraph graph) {
  return delete graph, --state().live_objects, CUDA_SUCCESS;
}
CUresult cuGraphExecDestroy(CUgraphExec instance) {
  return delete instance, --state().live_objects, CUDA_SUCCESS;
}

CUresult cuGraphConditionalHandleCreate(CUgraphConditionalHandle* condition, CUgraph graph,
                                        CUcontext context, unsigned first, unsigned flags) {
  demand(context == &the_context && flags == CU_GRAPH_COND_ASSIGN_DEFAULT,
         "a condition has a context and a default");
  *condition =
      reinterpret_cast<uintptr_t>(&graph->contents->conditions.emplace_back(0, first).first);
  return CUDA_SUCCESS;
}

CUresult cuGraphAddNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after,
                        const CUgraphEdgeData*, size_t count, CUgraphNodeParams* parameters) {
  auto& [condition, type, size, bodies, context] = parameters->conditional;
  const bool repeats = type == CU_GRAPH_COND_TYPE_WHILE;
  demand(parameters->type == CU_GRAPH_NODE_TYPE_CONDITIONAL && parameters->reserved2 == 0 &&
             context == &the_context &&
             (repeats ? size == 1 : type == CU_GRAPH_COND_TYPE_SWITCH && size > 0),
         "a conditional node is well formed");
  need_order(graph, after, count);
  std::vector<CUgraph>& list = graph->contents->lists.emplace_back();
  while (list.size() < size) list.push_back(&graph->contents->bodies.emplace_back());
  bodies = list.data();
  graph->contents->nodes.emplace_back(
      [&list, repeats, &value = *reinterpret_cast<unsigned*>(condition)] {
        while (repeats && value != 0) list[0]->run();
        if (!repeats && value < list.size()) list[value]->run();
      });
  *node = reinterpret_cast<CUgraphNode>(graph->contents->nodes.size());
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiate(CUgraphExec* instance, CUgraph graph, unsigned long long) {
  if (state().refuses_graphs != 0) return CUDA_ERROR_NOT_SUPPORTED;
  return *instance = new CUgraphExec_st{*graph}, ++state().live_objects, CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec instance, CUstream stream) {
  ++state().graph_launches;
  return queued(stream, [graph = instance->graph] {
    for (auto& [value, first] : graph.contents->conditions) value = first;
    is_in_graph = true;
    graph.run();
    is_in_graph = false;
  });
}
