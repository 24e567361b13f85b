// What libtorch's device-independent code asks about CUDA.
#include <ATen/Context.h>
#include <ATen/detail/CUDAHooksInterface.h>

#include "driver.h"

namespace samedevice {
namespace {

std::atomic<bool> started{false};
long runtime_version = 0;

struct Hooks final : at::CUDAHooksInterface {
  // libtorch holds a lock here, so the error cannot come from Python.
  void init() const {
    TORCH_CHECK(!in_bad_fork(), "CUDA driver initialization failed, you might not have a CUDA gpu.");
    started = true;
  }
  void initCUDA() const { init(); }
  bool isBuilt() const { return true; }
  bool isAvailable() const { return hasCUDA(); }
  bool hasCUDA() const { return device_count() > 0; }
  bool hasCUDART() const { return true; }
  bool hasCuSOLVER() const { return true; }
  bool hasCuBLASLt() const { return true; }
  bool hasMAGMA() const { return true; }
  long versionCUDART() const { return runtime_version; }
  // compiledWithCuDNN stays false, which keeps composite operators on kernels that the CPU has too.
  long versionCuDNN() const { return 0; }
  long versionRuntimeCuDNN() const { return 0; }
  double batchnormMinEpsilonCuDNN() const { return 0; }
  std::string showConfig() const { return "  - CUDA: virtual GPUs, by samedevice\n"; }

  int getNumGPUs() const { return device_count(); }
  DeviceIndex deviceCount() const { return device_count(); }
  DeviceIndex current_device() const { return samedevice::current_device(); }
  DeviceIndex getCurrentDevice() const { return current_device(); }
  void setCurrentDevice(DeviceIndex index) const { exchangeDevice(index); }
  DeviceIndex maybeExchangeDevice(DeviceIndex index) const { return exchangeDevice(index); }
  DeviceIndex exchangeDevice(DeviceIndex index) const {
    return c10::impl::getDeviceGuardImpl(c10::kCUDA)->exchangeDevice(Device(c10::kCUDA, index)).index();
  }
  bool hasPrimaryContext(DeviceIndex) const { return true; }
  void deviceSynchronize(DeviceIndex index) const {
    OnDevice device(index);
    note_wait(current_device(), kAllStreams, timeline_position(), true);
  }

  Device getDeviceFromPtr(void*) const { return Device(c10::kCUDA, current_device()); }
  bool isPinnedPtr(const void* data) const {
    require_driver();
    return is_pinned(data);
  }
  c10::Allocator* getPinnedMemoryAllocator() const { return pinned_allocator(); }
  c10::Allocator* getCUDADeviceAllocator() const { return gpu_allocator(); }

  at::Generator getNewGenerator(DeviceIndex index) const {
    require_driver();
    return new_generator(index);
  }
  const at::Generator& getDefaultGenerator(DeviceIndex index) const { return default_generator(index); }
  const at::Generator& getDefaultCUDAGenerator(DeviceIndex index) const { return default_generator(index); }

  int64_t cuFFTGetPlanCacheMaxSize(DeviceIndex) const { return plan_cache_limit; }
  void cuFFTSetPlanCacheMaxSize(DeviceIndex, int64_t size) const {
    TORCH_CHECK(size >= 0, "cuFFT plan cache size must be non-negative, but got ", size);
    plan_cache_limit = size;
  }
  int64_t cuFFTGetPlanCacheSize(DeviceIndex) const { return 0; }
  void cuFFTClearPlanCache(DeviceIndex) const {}
  static inline int64_t plan_cache_limit = 4096;
};

void start_in_libtorch() {
#if TORCH_RELEASE >= 206
  at::globalContext().lazyInitDevice(c10::kCUDA);
#else
  at::globalContext().lazyInitCUDA();
#endif
}

Bindings hook_bindings([](py::module_& module) {
  module.def("start_in_libtorch", start_in_libtorch);
  module.def("is_started_in_libtorch", [] { return bool(started); });
  module.def("set_runtime_version", [](long version) { runtime_version = version; });
});

}  // namespace

// libtorch makes its hooks object once, often during `import torch`, and keeps its address. So ours is
// built in its place, which is big enough: it derives from the interface, to which ours adds no data.
void install_cuda_hooks() {
  static_assert(sizeof(Hooks) == sizeof(at::CUDAHooksInterface));
  new (const_cast<at::CUDAHooksInterface*>(&at::detail::getCUDAHooks())) Hooks();
}

}  // namespace samedevice
