// What libtorch's device-independent code asks about Apple's MPS.
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/detail/MPSHooksInterface.h>

#include "core.h"

namespace samedevice {
namespace {

// No `override`: which of these are virtual depends on the torch release.
struct MpsHooks final : at::MPSHooksInterface {
  void init() const {}
  void initMPS() const {}
  bool isBuilt() const { return true; }
  bool isAvailable() const { return hasMPS(); }
  bool hasMPS() const { return device_count() > 0; }
  bool isOnMacOS13orNewer(unsigned) const { return true; }
  bool isOnMacOSorNewer(unsigned major, unsigned minor) const {
    return Callbacks().ask("is_macos_or_newer", major, minor).cast<bool>();
  }

  DeviceIndex deviceCount() const { return device_count(); }
  DeviceIndex getCurrentDevice() const { return 0; }
  void setCurrentDevice(DeviceIndex) const {}
  DeviceIndex exchangeDevice(DeviceIndex) const { return 0; }
  DeviceIndex maybeExchangeDevice(DeviceIndex) const { return 0; }
  bool hasPrimaryContext(DeviceIndex) const { return true; }
  void deviceSynchronize() const { note_wait(0, kAllStreams, timeline_position(), true); }
  void commitStream() const {}

  Device getDeviceFromPtr(void*) const { return gpu_device(0); }
  bool isPinnedPtr(const void* data) const { return is_pinned(data); }
  c10::Allocator* getPinnedMemoryAllocator() const { return pinned_allocator(); }
  c10::Allocator* getMPSDeviceAllocator() const { return gpu_allocator(); }

  at::Generator getNewGenerator(DeviceIndex) const { return new_generator(0); }
  const at::Generator& getDefaultGenerator(DeviceIndex) const { return default_generator(0); }
  const at::Generator& getDefaultMPSGenerator() const { return default_generator(0); }
};

}  // namespace

// Each object is built in the place of libtorch's own, as in hooks.cpp.
void install_mps_hooks() {
  static_assert(sizeof(MpsHooks) == sizeof(at::MPSHooksInterface));
  new (const_cast<at::MPSHooksInterface*>(&at::detail::getMPSHooks())) MpsHooks();
  // The interface itself answers as a build without CUDA does.
  new (const_cast<at::CUDAHooksInterface*>(&at::detail::getCUDAHooks())) at::CUDAHooksInterface();
}

}  // namespace samedevice
