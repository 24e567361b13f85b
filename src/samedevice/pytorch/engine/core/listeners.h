// What the ledger, the allocators and the timeline share. The Python package `observe` listens to them.
#pragma once
#include "core.h"

namespace samedevice {

struct Statistic {
  int64_t current = 0, peak = 0, allocated = 0, freed = 0;
  void add(int64_t amount) {
    current += amount;
    peak = std::max(peak, current);
    (amount > 0 ? allocated : freed) += std::abs(amount);
  }
  void reset_peak() { peak = current; }
  void reset_totals() { allocated = freed = 0; }
  std::array<int64_t, 4> row() const { return {current, peak, allocated, freed}; }
};

// A Python function that the core calls when something happens. Never call one while holding a lock.
struct Listener {
  std::atomic<bool> on{false};
  py::handle function;  // never released
  explicit operator bool() const { return on && Py_IsInitialized(); }
  template <class Answer = void, class... Arguments>
  Answer tell(const Arguments&... arguments) const {
    Callbacks callbacks;
    return function(arguments...).template cast<Answer>();
  }
  void bind(py::module_& module, const char* name) {
    module.def(name, [this](py::object listener) {
      on = !listener.is_none();
      if (on && !function.is(listener)) function = listener.release();
    });
  }
};

// The start of the pinned allocation that holds an address, or zero.
uintptr_t pinned_start(uintptr_t address);

// For a call that has just run, while its arguments and results are all allocated.
void charge_scratch(const c10::OperatorHandle&, c10::ArrayRef<IValue> arguments);

}  // namespace samedevice
