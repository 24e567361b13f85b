// PyTorch's CUDA or MPS device over host memory. What a GPU refuses is decided in Python: see callbacks.cpp.
#pragma once
#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

// Optimising pybind11 takes long, and none of it is on a hot path.
#pragma GCC push_options
#pragma GCC optimize("O0")
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#pragma GCC pop_options

namespace samedevice {

namespace py = pybind11;
using at::Tensor;
using c10::Device;
using c10::DeviceIndex;
using c10::DispatchKey;
using c10::DispatchKeySet;
using c10::IValue;
using c10::Storage;
#if TORCH_RELEASE >= 204
using std::optional;
#else
using c10::optional;
#endif

constexpr int kMaxGpus = SAMEDEVICE_MAX_GPUS;

// The type of device that is simulated. `install` sets it, once, before there is any tensor of that type.
struct Backend {
  c10::DeviceType type;
  DispatchKey dense, sparse, compressed;
  uint64_t lacked_dtypes;  // a bit for each of which it cannot even hold a tensor
};
inline Backend backend{c10::kCUDA, DispatchKey::CUDA, DispatchKey::SparseCUDA, DispatchKey::SparseCsrCUDA, 0};

inline Device gpu_device(DeviceIndex index) { return Device(backend.type, index); }
inline bool is_gpu(Device device) { return device.type() == backend.type; }
inline bool is_gpu(const Tensor& tensor) {
  return backend.type == c10::kCUDA ? tensor.is_cuda() : tensor.is_mps();
}

// Each file adds its own functions to the Python module.
struct Bindings {
  using Binder = void (*)(py::module_&);
  explicit Bindings(Binder binder) { all().push_back(binder); }
  static std::vector<Binder>& all() {
    static std::vector<Binder> binders;
    return binders;
  }
};

// callbacks.cpp

// While this lives, torch.compile and torch function modes do not see our own Python code.
class Unobserved {
 public:
  Unobserved();
  ~Unobserved();

 private:
  PyObject* frame_evaluator_;
  int torch_function_state_;
};

// The GIL and the right to call the callbacks. Never make one while holding a lock.
class Callbacks {
 public:
  // Calls the function of that name. If it returns an exception, that is thrown.
  template <class... Arguments>
  py::object ask(const char* name, Arguments&&... arguments) {
    return unless_exception(function(name)(std::forward<Arguments>(arguments)...));
  }

 private:
  static py::object function(const char* name);
  static py::object unless_exception(py::object answer);
  py::gil_scoped_acquire gil_;
  Unobserved unobserved_;
};

// Throws if the GPU cannot hold a tensor of that dtype.
inline void require_dtype(c10::ScalarType dtype) {
  if (backend.lacked_dtypes >> int(dtype) & 1) Callbacks().ask("lacked_dtype", c10::toString(dtype));
}

// devices.cpp

int device_count();
DeviceIndex& current_device();
c10::StreamId current_stream(DeviceIndex);
bool in_bad_fork();
void install_guard();

// Makes a GPU current, which must exist.
class OnDevice {
 public:
  explicit OnDevice(DeviceIndex);
  ~OnDevice() { current_device() = previous_; }

 private:
  DeviceIndex previous_;
};

// ledger.cpp: what CUDA's caching allocator would hold.

struct Chunk;
Chunk* reserve(DeviceIndex, size_t bytes);  // null for no bytes; throws when the GPU is full
void release(Chunk*);

// memory.cpp

c10::Allocator* gpu_allocator();
c10::Allocator* pinned_allocator();
bool is_pinned(const void*);
Storage host_twin(const Storage& gpu);          // a CPU storage over the same bytes
Storage gpu_twin(Storage host, DeviceIndex);    // the reverse; counts as an allocation
void follow_twin(const Storage& gpu) noexcept;  // after the twin's bytes may have moved
void account_for_twin(const Storage& gpu);      // after the twin's size may have changed
int64_t capture_that_made(const Storage& gpu);  // zero for none

// capture.cpp: CUDA graphs.

int64_t current_capture();  // the number of the one that this thread is making, or zero
void note_input_of_capture(const Storage& gpu);

// generator.cpp

at::Generator new_generator(DeviceIndex);
const at::Generator& default_generator(DeviceIndex);
at::Generator next_host_generator(const at::Generator& gpu);
at::Generator next_default_host_generator();

// aliases.cpp

inline bool may_hold_tensors(const c10::TypePtr& type) {
  if (type->kind() == c10::TypeKind::TensorType) return true;
  auto inner = type->containedTypes();
  return std::any_of(inner.begin(), inner.end(), may_hold_tensors);
}

// `value` with each tensor in it, at any depth of lists, converted.
template <class Convert>
IValue map_tensors(const IValue& value, const Convert& convert) {
  if (value.isTensor()) return convert(value.toTensor());
  if (!value.isList()) return value;
  auto type = value.toList().elementType();
  if (!may_hold_tensors(type)) return value;
  c10::impl::GenericList list(type);
  list.reserve(value.toListRef().size());
  for (const IValue& item : value.toListRef()) list.push_back(map_tensors(item, convert));
  return list;
}

// The tensors of one call, seen as CPU tensors, and the way back.
class Aliases {
 public:
  explicit Aliases(DeviceIndex device) : device_(device) {}
  IValue to_host(const IValue&, bool written);
  Tensor to_host(const Tensor&, bool written);
  IValue to_gpu(const IValue&);
  Tensor to_gpu(const Tensor&);
  void write_back(bool bump_versions);  // gives written tensors the shape that the kernel left

 private:
  struct TensorPair {
    Tensor gpu, host;
    bool written;
  };
  struct StoragePair {
    Storage gpu, host;
    bool written;
  };
  Storage to_gpu(const Storage&);

  DeviceIndex device_;
  c10::SmallVector<TensorPair, 6> tensors_;
  c10::SmallVector<StoragePair, 6> storages_;
};

// kernel.cpp

void count_operator();

// Replacing a kernel warns, and users have done nothing to be warned about.
class WithoutWarnings final : c10::WarningHandler {
  void process(const c10::Warning&) override {}
  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

// timeline.cpp: copies and waits.

constexpr c10::StreamId kAllStreams = -1;
uint64_t timeline_position();
void note_copy(const Tensor& to, const Tensor& from, bool non_blocking);
void note_wait(DeviceIndex, c10::StreamId, uint64_t up_to, bool requested);
void note_stream_order(c10::Stream waiter, c10::Stream awaited, uint64_t up_to);

// hooks.cpp

void install_cuda_hooks();

// mps_hooks.cpp

void install_mps_hooks();

}  // namespace samedevice
