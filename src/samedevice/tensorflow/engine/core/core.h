// What the core's parts share, and what Python sees of them.
// interface.py mirrors these structs, and defines MAX_LOGICAL_GPUS and PLAN_ERROR_BYTES.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "tensorflow/core/framework/op_kernel.h"

#define EXPORTED extern "C" __attribute__((visibility("default")))

namespace samedevice {
using namespace tensorflow;

// A tensor's memory, which it does not own.
struct ArrayView {
  int dtype;
  int rank;
  const int64_t* shape;
  void* data;
};

// One run of an operator that is handed to Python. It lives until samedevice_finish or samedevice_proceed.
struct KernelRequest {
  const char* node;  // a serialized NodeDef
  size_t node_size;
  const char* step;   // equal for the nodes that run in one step and loop iteration
  bool is_screening;  // true if the kernel has yet to run, and Python says whether it may
  int cpu_code;       // how the CPU's kernel failed, or 0 if there is none
  const char* cpu_message;
  const ArrayView* inputs;
  int input_count;
  const int* output_dtypes;
  int output_count;
};

// The logical GPUs that a session's configuration asks for.
struct DevicePlan {
  int count;
  int64_t bytes[MAX_LOGICAL_GPUS];
  bool enforced[MAX_LOGICAL_GPUS];  // false if `bytes` is only reported
  int error_code;                   // 0 unless the configuration is wrong
  char error[PLAN_ERROR_BYTES];
};

// The operators that are treated specially. Each list is separated by spaces.
struct OperatorLists {
  const char* retried;  // see stand_ins/selection.py
  const char* replaced;
  const char* device_independent;  // see installation.py
  const char* checked_when_built;  // see rules/screening.py
  const char* always_screened;
  const char* screened_if_deterministic;
  const char* screened_if_outside_variable;
};

// What Python gives the core. It keeps all of this alive until the process ends.
struct CoreHooks {
  const char* card_name;
  const char* capability;   // such as "8.0"
  uint64_t* kernels_built;  // the report's `device_ops`
  int (*count_gpus)();
  void (*plan)(const char* config, size_t size, DevicePlan* plan);
  void (*submit)(KernelRequest* request);
  void (*built_on_cpu)(const char* op, const char* node, const char* inputs, const char* outputs);
};

inline CoreHooks hooks;
inline thread_local bool log_is_muted = false;  // while a kernel runs whose failure may yet be bridged

Allocator* gpu_allocator(int id, int64_t bytes, bool enforced);
void register_gpu_factory();
void filter_log();

// A kernel that runs `cpu` if there is one, and asks Python when that is missing or fails.
OpKernel* make_bridge(OpKernelConstruction* site, std::unique_ptr<OpKernel> cpu, absl::Status refusal);

enum class ScreenWhen { kAlways, kDeterministic, kOutsideVariable };

// A kernel that runs `kernel`, and at those times asks Python first.
OpKernel* make_screen(OpKernelConstruction* site, std::unique_ptr<OpKernel> kernel, ScreenWhen when);

// TensorFlow keeps the first error and has no call to withdraw it. The status itself is not const.
template <typename Context>
absl::Status take_status(Context* context) {
  return std::exchange(const_cast<absl::Status&>(context->status()), absl::OkStatus());
}

}  // namespace samedevice
