// A device of TensorFlow's real "GPU" type over host memory, and the factory that lists it.
#include <cstring>
#include <set>

#include "core.h"
#include "tensorflow/core/common_runtime/local_device.h"
#include "tensorflow/core/framework/device_factory.h"
#include "tensorflow/core/public/session_options.h"
#include "xla/stream_executor/platform_manager.h"
#include "xla/stream_executor/stream.h"
#include "xla/stream_executor/stream_executor.h"

// Declared here, since its header takes as long to compile as all the others.
namespace xla {
class LocalClient;
struct ClientLibrary {
  static absl::StatusOr<LocalClient*> GetOrCreateLocalClient(stream_executor::Platform*,
                                                             const std::optional<std::set<int>>&);
};
}  // namespace xla

namespace samedevice {
namespace {

constexpr int kAboveCudaFactory = 220;

// The refusals and their words are those of a CUDA device.
absl::Status copy_bytes(const Tensor* from, Tensor* to) {
  if (!to->IsInitialized()) return absl::InternalError("Dst tensor is not initialized.");
  if (!DataTypeCanUseMemcpy(from->dtype())) {
    return absl::InternalError("GPU copy from non-DMA " + DataTypeString(from->dtype()) + " tensor");
  }
  if (from->TotalBytes()) std::memcpy(to->data(), from->data(), from->TotalBytes());
  return absl::OkStatus();
}

class Copier : public DeviceContext {
 public:
  explicit Copier(stream_executor::Stream* stream) : stream_(stream) {}
  stream_executor::Stream* stream() const override { return stream_; }

  void CopyCPUTensorToDevice(const Tensor* from, Device*, Tensor* to, StatusCallback done,
                             bool) const override {
    done(copy_bytes(from, to));
  }
  void CopyDeviceTensorToCPU(const Tensor* from, absl::string_view, Device*, Tensor* to,
                             StatusCallback done) override {
    done(copy_bytes(from, to));
  }
  void CopyTensorInSameDevice(const Tensor* from, Device*, Tensor* to, StatusCallback done) const override {
    done(copy_bytes(from, to));
  }
  absl::Status ThenExecute(Device*, stream_executor::Stream*, std::function<void()> work) override {
    work();
    return absl::OkStatus();
  }

 private:
  stream_executor::Stream* stream_;
};

// With a stream of the Host platform, XLA applies its GPU rules and emits CPU code.
stream_executor::Platform* host() {
  return stream_executor::PlatformManager::PlatformWithName("Host").value();
}

class Gpu : public LocalDevice {
 public:
  Gpu(const SessionOptions& options, const std::string& prefix, int id, Allocator* allocator)
      : LocalDevice(options, describe(prefix, id, *allocator->GetStats()->bytes_limit)),
        allocator_(allocator),
        stream_(host()->ExecutorForDevice(0).value()->CreateStream().value()),
        copier_(new Copier(stream_.get())) {
    info_.stream = stream_.get();
    info_.default_context = copier_.get();
    info_.gpu_id = id;
    set_tensorflow_accelerator_device_info(&info_);
  }

  absl::Status Sync() override { return absl::OkStatus(); }

  Allocator* GetAllocator(AllocatorAttributes where) override {
    return where.on_host() ? cpu_allocator() : allocator_;
  }

  absl::Status TryGetDeviceContext(DeviceContext** context) override {
    copier_->Ref();
    *context = copier_.get();
    return absl::OkStatus();
  }

  absl::Status MakeTensorFromProto(const TensorProto& proto, AllocatorAttributes where,
                                   Tensor* tensor) override {
    if (tensor->FromProto(GetAllocator(where), proto)) return absl::OkStatus();
    Tensor on_host;
    if (!on_host.FromProto(cpu_allocator(), proto)) {
      return absl::InvalidArgumentError("Cannot parse tensor from proto");
    }
    return absl::ResourceExhaustedError(absl::StrCat("OOM when allocating tensor of shape ",
                                                     on_host.shape().DebugString(), " and type ",
                                                     DataTypeString(on_host.dtype())));
  }

  void CopyTensorInSameDevice(const Tensor* from, Tensor* to, const DeviceContext*,
                              StatusCallback done) override {
    done(copy_bytes(from, to));
  }

 private:
  static DeviceAttributes describe(const std::string& prefix, int id, int64_t bytes) {
    return BuildDeviceAttributes(absl::StrCat(prefix, "/device:GPU:", id), DeviceType("GPU"), Bytes(bytes),
                                 DeviceLocality(),
                                 absl::StrCat("device: ", id, ", name: ", hooks.card_name,
                                              ", compute capability: ", hooks.capability));
  }

  Allocator* allocator_;
  std::unique_ptr<stream_executor::Stream> stream_;
  core::RefCountPtr<Copier> copier_;
  AcceleratorDeviceInfo info_;
};

class GpuFactory : public DeviceFactory {
 public:
  absl::Status ListPhysicalDevices(std::vector<std::string>* names) override {
    for (int id = 0, count = hooks.count_gpus(); id < count; ++id) {
      names->push_back(absl::StrCat("/physical_device:GPU:", id));
    }
    return absl::OkStatus();
  }

  absl::Status GetDeviceDetails(int, std::unordered_map<std::string, std::string>* details) override {
    (*details)["device_name"] = hooks.card_name;
    (*details)["compute_capability"] = hooks.capability;
    return absl::OkStatus();
  }

  absl::Status CreateDevices(const SessionOptions& options, const std::string& prefix,
                             std::vector<std::unique_ptr<Device>>* devices) override {
    const std::string config = options.config.SerializeAsString();
    DevicePlan plan{};
    hooks.plan(config.data(), config.size(), &plan);
    if (plan.error_code) return absl::Status(static_cast<absl::StatusCode>(plan.error_code), plan.error);
    // XLA would take the visible GPUs' numbers for the host's, and all our streams are on its number 0.
    const std::string& visible = options.config.gpu_options().visible_device_list();
    if (!visible.empty() && visible[0] != '0') {
      TF_RETURN_IF_ERROR(xla::ClientLibrary::GetOrCreateLocalClient(host(), std::nullopt).status());
    }
    for (int id = 0; id < plan.count; ++id) {
      Allocator* allocator = gpu_allocator(id, plan.bytes[id], plan.enforced[id]);
      devices->push_back(std::make_unique<Gpu>(options, prefix, id, allocator));
    }
    return absl::OkStatus();
  }
};

}  // namespace

void register_gpu_factory() {
  // Copies between pluggable devices go through the host, not through CUDA.
  DeviceFactory::Register("GPU", std::make_unique<GpuFactory>(), kAboveCudaFactory,
                          /*is_pluggable_device=*/true);
}

}  // namespace samedevice
