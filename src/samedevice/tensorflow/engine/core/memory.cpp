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
    if (void* spare = take_spare(counted, alignment)) return spare;
    const size_t padding = std::max(alignment, kAllocatorAlignment);
    void* start;
    if (posix_memalign(&start, padding, padding + counted)) {
      std::lock_guard lock(mutex_);
      stats_.bytes_in_use -= counted;
      return nullptr;
    }
    void* data = static_cast<char*>(start) + padding;
    header(data) = {start, counted};
    return data;
  }

  // Large blocks are kept for the next step, which would otherwise fault their pages in again.
  void DeallocateRaw(void* data) override {
    if (!data) return;
    const auto [start, counted] = header(data);
    std::lock_guard lock(mutex_);
    stats_.bytes_in_use -= counted;
    if (counted < kSmallestSpare || counted > kMostSpare) return free(start);
    if (spare_bytes_ + counted > kMostSpare) {
      for (const auto& [size, spare] : spares_) free(header(spare).start);
      spares_.clear();
      spare_bytes_ = 0;
    }
    // It goes first among those of its size, as it is the likeliest to be in the processor's cache.
    spares_.emplace_hint(spares_.lower_bound(counted), counted, data);
    spare_bytes_ += counted;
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
  static constexpr int64_t kSmallestSpare = 64 << 10, kMostSpare = 256 << 20;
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

  void* take_spare(int64_t bytes, size_t alignment) {
    if (bytes < kSmallestSpare || alignment > kAllocatorAlignment) return nullptr;
    std::lock_guard lock(mutex_);
    auto found = spares_.lower_bound(bytes);
    if (found == spares_.end() || found->first != bytes) return nullptr;
    spare_bytes_ -= bytes;
    return spares_.extract(found).mapped();
  }

  const std::string name_;
  std::mutex mutex_;
  AllocatorStats stats_;
  bool enforced_ = false;
  std::multimap<int64_t, void*> spares_;
  int64_t spare_bytes_ = 0;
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
