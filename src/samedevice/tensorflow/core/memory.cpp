// Each GPU's allocator: host memory, counted in the blocks that TensorFlow's own would hand out.
#include <cstdlib>
#include <map>
#include <mutex>

#include "core.h"

namespace samedevice {
namespace {

class CountingAllocator : public Allocator {
 public:
  explicit CountingAllocator(int id) : name_(absl::StrCat("GPU_", id, "_bfc")) {}

  void set_limit(int64_t bytes, bool enforced) {
    std::lock_guard lock(mutex_);
    stats_.bytes_limit = bytes;
    enforced_ = enforced;
  }

  std::string Name() override { return name_; }

  void* AllocateRaw(size_t alignment, size_t size) override {
    const int64_t counted = (size + kBlock - 1) / kBlock * kBlock;
    if (!reserve(counted)) return nullptr;
    const size_t padding = std::max(alignment, kAllocatorAlignment);
    void* start;
    if (posix_memalign(&start, padding, padding + size)) {
      release(counted);
      return nullptr;
    }
    void* data = static_cast<char*>(start) + padding;
    header(data) = {start, counted};
    return data;
  }

  void DeallocateRaw(void* data) override {
    if (!data) return;
    release(header(data).counted);
    free(header(data).start);
  }

  std::optional<AllocatorStats> GetStats() override {
    std::lock_guard lock(mutex_);
    return stats_;
  }

  bool ClearStats() override {
    std::lock_guard lock(mutex_);
    stats_.peak_bytes_in_use = stats_.bytes_in_use;
    return true;
  }

 private:
  static constexpr size_t kBlock = 256;
  struct Header {
    void* start;
    int64_t counted;
  };
  static Header& header(void* data) { return static_cast<Header*>(data)[-1]; }

  bool reserve(int64_t bytes) {
    std::lock_guard lock(mutex_);
    if (enforced_ && bytes > *stats_.bytes_limit - stats_.bytes_in_use) return false;
    stats_.bytes_in_use += bytes;
    stats_.peak_bytes_in_use = std::max(stats_.peak_bytes_in_use, stats_.bytes_in_use);
    return true;
  }

  void release(int64_t bytes) {
    std::lock_guard lock(mutex_);
    stats_.bytes_in_use -= bytes;
  }

  const std::string name_;
  std::mutex mutex_;
  AllocatorStats stats_;
  bool enforced_ = false;
};

}  // namespace

// Sessions share a GPU's allocator. It is never freed, since tensors outlive their devices.
Allocator* gpu_allocator(int id, int64_t bytes, bool enforced) {
  static std::mutex mutex;
  static auto& allocators = *new std::map<int, CountingAllocator>;
  std::lock_guard lock(mutex);
  auto [entry, is_new] = allocators.try_emplace(id, id);
  if (is_new) entry->second.set_limit(bytes, enforced);  // as with CUDA, the first session decides
  return &entry->second;
}

}  // namespace samedevice
