// The books that CUDA's caching allocator would keep: segments, split into chunks. No memory is held here.
#include <pthread.h>

#include <map>
#include <set>

#include "listeners.h"

namespace samedevice {

struct Chunk {
  DeviceIndex device;
  bool large;
  size_t address, size;
  size_t requested = 0;                       // zero while free
  Chunk *before = nullptr, *after = nullptr;  // in its segment
  int holder = 0;  // the line that asked for it, as Python numbers lines; zero if not known
};

namespace {

constexpr size_t kMiB = 1 << 20;
constexpr size_t kChunkUnit = 512, kLargestSmall = kMiB, kSmallSegment = 2 * kMiB;
constexpr size_t kLargeSegment = 20 * kMiB, kOwnSegmentFrom = 10 * kMiB, kOwnSegmentUnit = 2 * kMiB;

size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

size_t segment_size(size_t bytes) {
  size_t size = round_up(bytes, kChunkUnit);
  return size <= kLargestSmall    ? kSmallSegment
         : size < kOwnSegmentFrom ? kLargeSegment
                                  : round_up(size, kOwnSegmentUnit);
}

enum Measure {
  kAllocations,
  kSegments,
  kAllocatedBytes,
  kReservedBytes,
  kRequestedBytes,
  kGaps,
  kGapBytes,
  kMeasures
};
enum Pool { kSmall, kLarge, kBoth, kPools };

class Ledger {
 public:
  size_t capacity = SIZE_MAX;
  bool fragments = true;  // or else only the bytes in use count against the capacity
  int64_t failures = 0;
  int64_t most_allocated = 0;  // a peak that the program cannot reset
  std::map<int, int64_t> held_bytes;
  Statistic statistics[kMeasures][kPools];

  Chunk* take(DeviceIndex device, size_t bytes) {
    size_t size = round_up(bytes, kChunkUnit);
    Chunk wanted{device, size > kLargestSmall, 0, size}, *chunk;
    auto& pool = free_[wanted.large];
    if (!fragments && !has_room(kAllocatedBytes, size)) return nullptr;
    if (auto best = pool.lower_bound(&wanted); best != pool.end()) {
      unshelve(chunk = *best);
    } else if (!(chunk = new_segment(wanted))) {
      return nullptr;
    }
    size_t rest = chunk->size - size;
    if (chunk->large ? rest > kLargestSmall : rest > 0) {
      auto* tail = new Chunk{device, chunk->large, chunk->address + size, rest, 0, chunk, chunk->after};
      if (tail->after) tail->after->before = tail;
      chunk->after = tail;
      chunk->size = size;
      shelve(tail);
    }
    chunk->requested = bytes;
    count_use(*chunk, +1);
    most_allocated = std::max(most_allocated, statistics[kAllocatedBytes][kBoth].current);
    return chunk;
  }

  void give_back(Chunk* chunk) {
    count_use(*chunk, -1);
    if (chunk->holder) held_bytes[std::exchange(chunk->holder, 0)] -= chunk->size;
    chunk->requested = 0;
    if (chunk->after && !chunk->after->requested) {
      unshelve(chunk->after);
      absorb_next(chunk);
    }
    if (chunk->before && !chunk->before->requested) {
      unshelve(chunk = chunk->before);
      absorb_next(chunk);
    }
    shelve(chunk);
  }

  void drop_free_segments() {
    for (auto& pool : free_) {
      for (auto entry = pool.begin(); entry != pool.end();) {
        Chunk* chunk = *entry++;
        if (chunk->before || chunk->after) continue;
        count_segment(*chunk, -1);
        pool.erase(chunk);
        delete chunk;
      }
    }
  }

 private:
  struct SmallestFirst {
    bool operator()(const Chunk* a, const Chunk* b) const {
      return std::tie(a->size, a->address) < std::tie(b->size, b->address);
    }
  };

  bool has_room(Measure measure, size_t size) {
    return size <= capacity && statistics[measure][kBoth].current + size <= capacity;
  }

  void shelve(Chunk* chunk) {
    free_[chunk->large].insert(chunk);
    count_gap(*chunk, +1);
  }
  void unshelve(Chunk* chunk) {
    free_[chunk->large].erase(chunk);
    count_gap(*chunk, -1);
  }

  Chunk* new_segment(const Chunk& wanted) {
    size_t size = segment_size(wanted.size);
    if (!has_room(kReservedBytes, size)) drop_free_segments();
    if (fragments && !has_room(kReservedBytes, size)) return nullptr;
    auto* segment = new Chunk{wanted.device, wanted.large, next_address_, size};
    next_address_ += size;
    count_segment(*segment, +1);
    return segment;
  }

  static void absorb_next(Chunk* chunk) {
    Chunk* next = chunk->after;
    chunk->size += next->size;
    if ((chunk->after = next->after)) chunk->after->before = chunk;
    delete next;
  }

  void count(Measure measure, const Chunk& chunk, int64_t amount) {
    statistics[measure][chunk.large].add(amount);
    statistics[measure][kBoth].add(amount);
  }
  void count_use(const Chunk& chunk, int64_t sign) {
    count(kAllocations, chunk, sign);
    count(kAllocatedBytes, chunk, sign * chunk.size);
    count(kRequestedBytes, chunk, sign * chunk.requested);
  }
  void count_gap(const Chunk& free, int64_t sign) {
    if (!free.before && !free.after) return;
    count(kGaps, free, sign);
    count(kGapBytes, free, sign * free.size);
  }
  void count_segment(const Chunk& segment, int64_t sign) {
    count(kSegments, segment, sign);
    count(kReservedBytes, segment, sign * segment.size);
  }

  std::set<Chunk*, SmallestFirst> free_[2];
  size_t next_address_ = 0;
};

// Never destroyed: tensors outlive static destructors. Nothing under this lock takes another.
Ledger* const ledgers = new Ledger[kMaxGpus];
std::mutex& ledger_lock = *new std::mutex;

template <class Action>
auto with_ledger(int device, Action action) {
  TORCH_CHECK(0 <= device && device < kMaxGpus, "Invalid device argument");
  std::lock_guard<std::mutex> lock(ledger_lock);
  return action(ledgers[device]);
}

template <class Change>
void change_statistics(int device, Change change) {
  with_ledger(device, [&](Ledger& ledger) {
    for (auto& measure : ledger.statistics) std::for_each(measure, measure + kPools, change);
  });
}

Listener on_allocation;

Bindings ledger_bindings([](py::module_& module) {
  on_allocation.bind(module, "on_allocation");
  pthread_atfork([] { ledger_lock.lock(); }, [] { ledger_lock.unlock(); }, [] { ledger_lock.unlock(); });
  module.def("set_capacity", [](int device, size_t bytes, bool fragments) {
    with_ledger(device, [&](Ledger& ledger) { ledger.capacity = bytes, ledger.fragments = fragments; });
  });
  module.def("empty_cache",
             [](int device) { with_ledger(device, std::mem_fn(&Ledger::drop_free_segments)); });
  module.def("reset_peaks",
             [](int device) { change_statistics(device, std::mem_fn(&Statistic::reset_peak)); });
  module.def("reset_totals",
             [](int device) { change_statistics(device, std::mem_fn(&Statistic::reset_totals)); });
  module.def("failed_allocations",
             [](int device) { return with_ledger(device, [](Ledger& l) { return l.failures; }); });
  module.def("most_allocated",
             [](int device) { return with_ledger(device, [](Ledger& l) { return l.most_allocated; }); });
  module.def("allocated_bytes", [](int device) {
    return with_ledger(device, [](Ledger& l) { return l.statistics[kAllocatedBytes][kBoth].current; });
  });
  module.def("held_bytes",
             [](int device) { return with_ledger(device, [](Ledger& l) { return l.held_bytes; }); });
  // By measure, then by pool: (current, peak, allocated, freed).
  module.def("memory_statistics", [](int device) {
    return with_ledger(device, [](Ledger& ledger) {
      std::vector<std::array<int64_t, 4>> rows;
      for (auto& measure : ledger.statistics)
        for (auto& s : measure) rows.push_back(s.row());
      return rows;
    });
  });
});

}  // namespace

Chunk* reserve(DeviceIndex device, size_t bytes) {
  if (!bytes) return nullptr;
  int64_t allocated = 0;
  Chunk* taken = with_ledger(device, [&](Ledger& ledger) {
    Chunk* chunk = ledger.take(device, bytes);
    ledger.failures += !chunk;
    allocated = ledger.statistics[kAllocatedBytes][kBoth].current;
    return chunk;
  });
  if (!taken) Callbacks().ask("out_of_memory", int(device), bytes, segment_size(bytes));
  if (!on_allocation) return taken;
  std::unique_ptr<Chunk, void (*)(Chunk*)> chunk(taken, release);  // Python may raise
  int holder = on_allocation.tell<int>(int(device), chunk->size, allocated);
  if (holder)
    with_ledger(device, [&](Ledger& ledger) { ledger.held_bytes[chunk->holder = holder] += chunk->size; });
  return chunk.release();
}

void release(Chunk* chunk) {
  if (chunk) with_ledger(chunk->device, [&](Ledger& ledger) { ledger.give_back(chunk); });
}

}  // namespace samedevice
