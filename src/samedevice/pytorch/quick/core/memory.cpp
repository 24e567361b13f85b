// Memory that costs nothing until it is touched, and a record of which storages hold placeholders.
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <pthread.h>
#include <sys/mman.h>

#include <unordered_map>

#include "quick.h"

namespace quick {
namespace {

constexpr size_t kMappedFrom = 2 * kLarge;  // bytes: every large tensor of floating-point numbers
constexpr uintptr_t kSmallestPage = 4096;

// The weak reference keeps the address from being reused, and not the memory from being freed.
struct Marked {
  c10::weak_intrusive_ptr<c10::StorageImpl> storage;
  Content content;
};

// Never destroyed: tensors outlive static destructors. Nothing under these locks takes another.
auto& mappings = *new std::unordered_map<const void*, size_t>;
auto& marks = *new std::unordered_map<const c10::StorageImpl*, Marked>;
std::mutex &mappings_lock = *new std::mutex, &marks_lock = *new std::mutex;
size_t marks_at_next_sweep = 1024;

// Without a reservation, neither a model larger than the machine's memory nor a fork beside it is refused.
void* map_zeros(void* address, size_t bytes) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0);
  void* data = mmap(address, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
#ifdef MADV_NOHUGEPAGE
  if (data != MAP_FAILED) madvise(data, bytes, MADV_NOHUGEPAGE);
#endif
  return data;
}

size_t mapped_size(const void* data, bool forget) {
  if (uintptr_t(data) % kSmallestPage) return 0;
  std::lock_guard<std::mutex> hold(mappings_lock);
  auto found = mappings.find(data);
  if (found == mappings.end()) return 0;
  size_t bytes = found->second;
  if (forget) mappings.erase(found);
  return bytes;
}

struct SparingAllocator final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    void* data = bytes >= kMappedFrom ? map_zeros(nullptr, bytes) : MAP_FAILED;
    if (data == MAP_FAILED) {
      data = c10::alloc_cpu(bytes);
    } else {
      std::lock_guard<std::mutex> hold(mappings_lock);
      mappings.emplace(data, bytes);
    }
    return c10::DataPtr(data, data, free, c10::Device(c10::kCPU));
  }
  static void free(void* data) {
    if (size_t bytes = mapped_size(data, true))
      munmap(data, bytes);
    else
      c10::free_cpu(data);
  }
  c10::DeleterFnPtr raw_deleter() const override { return free; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

c10::StorageImpl* storage_of(const Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl();
}

void sweep_marks() {
  for (auto entry = marks.begin(); entry != marks.end();)
    entry = entry->second.storage.expired() ? marks.erase(entry) : std::next(entry);
  marks_at_next_sweep = 2 * marks.size() + 1024;
}

}  // namespace

Content content_of(const Tensor& tensor) {
  std::lock_guard<std::mutex> hold(marks_lock);
  auto found = marks.find(storage_of(tensor));
  return found == marks.end() ? Content::kReal : found->second.content;
}

bool spans_storage(const Tensor& tensor) {
  return tensor.is_non_overlapping_and_dense() && tensor.nbytes() == storage_of(tensor)->nbytes();
}

void mark(const Tensor& tensor, Content content) {
  c10::StorageImpl* storage = storage_of(tensor);
  if (!storage) return;
  if (!spans_storage(tensor)) content = std::max(content, content_of(tensor));
  c10::weak_intrusive_ptr<c10::StorageImpl> weak(c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(storage));
  std::lock_guard<std::mutex> hold(marks_lock);
  if (content == Content::kReal) return void(marks.erase(storage));
  marks.insert_or_assign(storage, Marked{std::move(weak), content});
  if (marks.size() >= marks_at_next_sweep) sweep_marks();
}

bool clear_untouched(const Tensor& tensor) {
  void* data = storage_of(tensor)->mutable_data();
  size_t bytes = spans_storage(tensor) ? mapped_size(data, false) : 0;
  // A storage may have borrowed the start of a longer mapping.
  return bytes && bytes == tensor.nbytes() && map_zeros(data, bytes) != MAP_FAILED;
}

void install_allocator() {
  auto unlock = [] { marks_lock.unlock(), mappings_lock.unlock(); };
  pthread_atfork([] { mappings_lock.lock(), marks_lock.lock(); }, unlock, unlock);
  c10::SetCPUAllocator(new SparingAllocator, UINT8_MAX);
}

}  // namespace quick
