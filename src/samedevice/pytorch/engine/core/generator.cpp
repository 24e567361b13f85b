// Random state. Like CUDA's, it is a seed and an offset, so states saved on a real GPU load here.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <c10/util/hash.h>

#include "core.h"

namespace samedevice {
namespace {

struct GpuGenerator final : c10::GeneratorImpl {
  struct State {
    uint64_t seed = c10::default_rng_seed_val, offset = 0;
  };
  std::shared_ptr<State> state = std::make_shared<State>();  // shared by the graph-safe calls

  explicit GpuGenerator(DeviceIndex index)
      : GeneratorImpl(gpu_device(index), DispatchKeySet(backend.dense)) {}

  void set_current_seed(uint64_t seed) override { *state = {seed, 0}; }
  uint64_t current_seed() const override { return state->seed; }
  uint64_t get_offset() const override { return state->offset; }
  void set_offset(uint64_t offset) override {
    TORCH_CHECK(offset % 4 == 0, "offset must be a multiple of 4");
    state->offset = offset;
  }
  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom(true));
    return state->seed;
  }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    auto bytes = at::detail::empty_cpu({int64_t(sizeof(State))}, at::kByte);
    std::memcpy(bytes.data_ptr(), state.get(), sizeof(State));
    return bytes.getIntrusivePtr();
  }
  void set_state(const c10::TensorImpl& bytes) override {
    at::detail::check_rng_state(bytes);
    size_t size = bytes.numel();
    TORCH_CHECK(size == sizeof(State) || size == sizeof(uint64_t), "RNG state is wrong size");
    *state = {};
    std::memcpy(state.get(), bytes.data(), size);
  }
#if TORCH_RELEASE >= 204
  c10::intrusive_ptr<c10::GeneratorImpl> graphsafe_get_state() const override {
    auto sharer = c10::make_intrusive<GpuGenerator>(device().index());
    sharer->state = state;
    return sharer;
  }
  void graphsafe_set_state(const c10::intrusive_ptr<c10::GeneratorImpl>& source) override {
    auto* other = dynamic_cast<GpuGenerator*>(source.get());
    TORCH_CHECK(other, "Expected a CUDA Generator");
    state = other->state;
  }
#endif
  GpuGenerator* clone_impl() const override {
    auto* copy = new GpuGenerator(device().index());
    *copy->state = *state;
    return copy;
  }
};

// For lifting: a seeded test expects the numbers that it gets without a GPU.
std::atomic<bool> draws_from_cpu = false;

Bindings generator_bindings([](py::module_& module) {
  module.def("draw_from_cpu_generator", [](bool wanted) { draws_from_cpu = wanted; });
  module.def("draws_from_cpu_generator", [] { return bool(draws_from_cpu); });
});

}  // namespace

at::Generator new_generator(DeviceIndex index) { return at::make_generator<GpuGenerator>(index); }

const at::Generator& default_generator(DeviceIndex index) {
  static const auto* generators = [] {
    auto* all = new std::vector<at::Generator>;
    for (int gpu = 0; gpu < kMaxGpus; gpu++) all->emplace_back(new_generator(gpu)).seed();
    return all;
  }();
  OnDevice device(index);
  return (*generators)[current_device()];
}

at::Generator next_default_host_generator() {
  return draws_from_cpu ? at::detail::getDefaultCPUGenerator() : next_host_generator(default_generator(-1));
}

// Each operator draws from a CPU generator of its own, which the seed and the offset determine.
at::Generator next_host_generator(const at::Generator& gpu) {
  auto* generator = dynamic_cast<GpuGenerator*>(gpu.unsafeGetGeneratorImpl());
  TORCH_CHECK(generator, "this GPU generator was made before samedevice was turned on");
  std::lock_guard<std::mutex> lock(generator->mutex_);
  generator->state->offset += 4;
  return at::detail::createCPUGenerator(
      c10::twang_mix64(c10::twang_mix64(generator->state->seed) + generator->state->offset));
}

}  // namespace samedevice
