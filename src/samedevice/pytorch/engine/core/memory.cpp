// GPU memory and pinned memory. Each GPU block owns a CPU storage over its bytes: its twin.
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <c10/util/llvmMathExtras.h>
#include <pthread.h>

#include <map>

#include "driver.h"
#include "listeners.h"

namespace samedevice {
namespace {

struct Block;

// Every block is in one list, which only a kernel that computes its own addresses has to search.
Block* newest_block = nullptr;
std::mutex& blocks_lock = *[] {
  pthread_atfork([] { blocks_lock.lock(); }, [] { blocks_lock.unlock(); }, [] { blocks_lock.unlock(); });
  return new std::mutex;
}();

struct Block {
  Block(DeviceIndex device, size_t bytes, Storage twin = {})
      : bytes(bytes), chunk(reserve(device, bytes)), twin(std::move(twin)) {}
  ~Block() {
    unlist();
    release(chunk);
  }

  // For a block that has its twin.
  Block* list() {
    std::lock_guard<std::mutex> hold(blocks_lock);
    if ((older = std::exchange(newest_block, this))) older->newer = this;
    return this;
  }
  void unlist() {
    std::lock_guard<std::mutex> hold(blocks_lock);
    if (older) older->newer = newer;
    if (newer) newer->older = older;
    if (newest_block == this) newest_block = older;
  }

  size_t bytes;
  Chunk* chunk;
  Storage twin;
  int64_t capture = current_capture();
  int64_t reclaimed = 0;  // if a graph has taken the memory back, Python's number for that
  Block *older = nullptr, *newer = nullptr;
};

// The start and the size of the block that holds an address, or zeros.
std::pair<uintptr_t, size_t> block_around(uintptr_t address) {
  std::lock_guard<std::mutex> hold(blocks_lock);
  for (Block* block = newest_block; block; block = block->older) {
    auto start = uintptr_t(block->twin.data());
    if (address - start < block->twin.nbytes()) return {start, block->twin.nbytes()};
  }
  return {0, 0};
}

void delete_block(void* block) { delete static_cast<Block*>(block); }
Block* block_of(const Storage& gpu) { return gpu.data_ptr().cast_context<Block>(delete_block); }

c10::DataPtr pointer_to(Block* block, DeviceIndex device) {
  return c10::DataPtr(block->twin.mutable_data(), block, delete_block, gpu_device(device));
}

Listener on_host_exhausted;  // raises

struct GpuAllocator final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    auto block = std::make_unique<Block>(current_device(), bytes);
    try {
      block->twin = Storage(Storage::use_byte_size_t(), bytes, c10::GetCPUAllocator(), true);
    } catch (const c10::Error&) {
      if (on_host_exhausted) on_host_exhausted.tell(bytes);
      throw;
    }
    return pointer_to(block.release()->list(), current_device());
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

class PinnedRanges {
 public:
  PinnedRanges() {
    pthread_atfork([] { lock_.lock(); }, [] { lock_.unlock(); }, [] { lock_.unlock(); });
  }
  void add(uintptr_t start, size_t bytes) {
    std::lock_guard<std::mutex> hold(lock_);
    if (ends_.emplace(start, start + bytes).second) count(bytes, +1);
  }
  void remove(uintptr_t start) {
    std::lock_guard<std::mutex> hold(lock_);
    if (auto range = ends_.extract(start)) count(range.mapped() - start, -1);
  }
  uintptr_t start_of(uintptr_t address) {
    std::lock_guard<std::mutex> hold(lock_);
    auto next = ends_.upper_bound(address);
    return next != ends_.begin() && address < std::prev(next)->second ? std::prev(next)->first : 0;
  }
  // Of blocks, then of bytes.
  auto statistics(bool reset_peaks, bool reset_totals) {
    std::lock_guard<std::mutex> hold(lock_);
    for (Statistic* statistic : {&blocks_, &bytes_}) {
      if (reset_peaks) statistic->reset_peak();
      if (reset_totals) statistic->reset_totals();
    }
    return std::make_pair(blocks_.row(), bytes_.row());
  }

 private:
  void count(size_t bytes, int64_t sign) {
    blocks_.add(sign);
    bytes_.add(sign * c10::llvm::PowerOf2Ceil(bytes));  // as CUDA's host allocator rounds
  }

  Statistic blocks_, bytes_;
  static inline std::mutex& lock_ = *new std::mutex;
  std::map<uintptr_t, uintptr_t> ends_;
};

PinnedRanges& pinned_ranges = *new PinnedRanges;

struct PinnedAllocator final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    require_driver();
    void* data = c10::alloc_cpu(bytes);
    if (data) pinned_ranges.add(uintptr_t(data), bytes);
    return c10::DataPtr(data, data, free, Device(c10::kCPU));
  }
  static void free(void* data) {
    pinned_ranges.remove(uintptr_t(data));
    c10::free_cpu(data);
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

void resize_storage(uintptr_t address, size_t bytes) {
  auto* storage = reinterpret_cast<c10::StorageImpl*>(address);
  OnDevice device(storage->device().index());
  c10::DataPtr data = gpu_allocator()->allocate(bytes);
  if (size_t kept = std::min(bytes, storage->nbytes())) std::memcpy(data.get(), storage->data(), kept);
  storage->set_data_ptr_noswap(std::move(data));
  storage->set_nbytes(bytes);
}

void reclaim(uintptr_t storage_address, int64_t number) {
  auto* storage = reinterpret_cast<c10::StorageImpl*>(storage_address);
  if (auto* block = storage->data_ptr().cast_context<Block>(delete_block)) block->reclaimed = number;
}

Bindings memory_bindings([](py::module_& module) {
  module.def("block_around", block_around);
  module.def("reclaim", reclaim);
  on_host_exhausted.bind(module, "on_host_exhausted");
  module.def(
      "pinned_statistics", [](bool peaks, bool totals) { return pinned_ranges.statistics(peaks, totals); },
      py::arg("reset_peaks") = false, py::arg("reset_totals") = false);
  module.def("pinned_start", pinned_start);
  module.def("resize_storage", resize_storage);
  module.def("pin", [](uintptr_t start, size_t bytes) { pinned_ranges.add(start, bytes); });
  module.def("unpin", [](uintptr_t start) { pinned_ranges.remove(start); });
});

}  // namespace

c10::Allocator* gpu_allocator() {
  static auto* allocator = new GpuAllocator;
  return allocator;
}

c10::Allocator* pinned_allocator() {
  static auto* allocator = new PinnedAllocator;
  return allocator;
}

uintptr_t pinned_start(uintptr_t address) { return pinned_ranges.start_of(address); }
bool is_pinned(const void* data) { return pinned_start(uintptr_t(data)); }

Storage host_twin(const Storage& gpu) {
  if (Block* block = block_of(gpu)) {
    if (block->reclaimed) Callbacks().ask("reclaimed_output", block->reclaimed);
    if (current_capture() && !block->capture && block->bytes) note_input_of_capture(gpu);
    return block->twin;
  }
  // Borrowed memory: DLPack, a slice of a storage, copy-on-write.
  c10::DataPtr borrowed(gpu.mutable_data(), Device(c10::kCPU));
  return Storage(Storage::use_byte_size_t(), gpu.nbytes(), std::move(borrowed));
}

Storage gpu_twin(Storage host, DeviceIndex device) {
  size_t bytes = host.nbytes();
  auto* block = (new Block(device, bytes, std::move(host)))->list();
  return Storage(Storage::use_byte_size_t(), bytes, pointer_to(block, device), gpu_allocator(), true);
}

int64_t capture_that_made(const Storage& gpu) {
  Block* block = block_of(gpu);
  return block ? block->capture : 0;
}

void follow_twin(const Storage& gpu) noexcept {
  Block* block = block_of(gpu);
  if (!block || block->twin.data() == gpu.data()) return;
  DeviceIndex device = gpu.device().index();
  gpu.mutable_data_ptr().release_context();
  gpu.set_data_ptr_noswap(pointer_to(block, device));
  gpu.set_nbytes(block->twin.nbytes());
}

void account_for_twin(const Storage& gpu) {
  Block* block = block_of(gpu);
  if (!block || block->bytes == block->twin.nbytes()) return;
  release(std::exchange(block->chunk, reserve(gpu.device().index(), block->twin.nbytes())));
  block->bytes = block->twin.nbytes();
}

}  // namespace samedevice
