// What the core's parts share, and what Python sees of them. native.py mirrors these structs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "tensorflow/core/framework/op_kernel.h"

#define EXPORTED extern "C" __attribute__((visibility("default")))

namespace samedevice {
using namespace tensorflow;

struct Array {
  int dtype;
  int rank;
  const int64_t* shape;
  void* data;
};

// One run of an operator that Python computes. It lives until samedevice_finish.
struct Request {
  const char* node;  // a serialized NodeDef
  size_t node_size;
  const char* step;  // equal for the nodes that run in one step and loop iteration
  int cpu_code;      // how the CPU's kernel failed, or 0 if there is none
  const char* cpu_message;
  const Array* inputs;
  int input_count;
  const int* output_dtypes;
  int output_count;
};

// The logical GPUs that a session's configuration asks for.
struct Plan {
  int count;
  int64_t bytes[256];
  bool enforced[256];
  char error[512];
};

struct Hooks {
  uint64_t* kernels_built;
  int (*count_gpus)();
  void (*plan)(const char* config, size_t size, Plan* plan);
  void (*submit)(Request* request);
  void (*built_on_cpu)(const char* op, const char* node, const char* inputs, const char* outputs);
};

inline Hooks hooks;
inline thread_local bool log_is_muted = false;  // while a kernel runs whose failure may yet be bridged

Allocator* gpu_allocator(int id, int64_t bytes, bool enforced);
void register_gpu_factory();
void filter_log();

// A kernel that runs `cpu` if there is one, and asks Python when that is missing or fails.
OpKernel* make_bridge(OpKernelConstruction* site, std::unique_ptr<OpKernel> cpu, absl::Status refusal);

// TensorFlow keeps the first error and has no call to withdraw it. The status itself is not const.
template <typename Context>
absl::Status take_status(Context* context) {
  return std::exchange(const_cast<absl::Status&>(context->status()), absl::OkStatus());
}

}  // namespace samedevice
