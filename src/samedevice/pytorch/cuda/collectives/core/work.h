// A collective or a transfer, which one of Python's threads carries out.
#pragma once
#include <torch/csrc/distributed/c10d/Work.hpp>
#include <torch/csrc/utils/pybind.h>

namespace samedevice {

// No `override` here or in relay.h: which functions are virtual depends on the torch release.
class Pending final : public c10d::Work {
 public:
  explicit Pending(std::vector<at::Tensor> results) : results_(std::move(results)) {}

  void succeed() { finish(); }
  void fail(const std::string& message, bool as_backend_error) {
    try {
      TORCH_CHECK(as_backend_error, message);
      C10_THROW_ERROR(DistBackendError, message);
    } catch (...) {
      finish(std::current_exception());
    }
  }

  std::vector<at::Tensor> result() { return results_; }
  void blockCurrentStream() { wait(); }

  // While a `Completion` exists, this runs in place of the destructor.
  void release_resources() { results_.clear(); }

  // NCCL's futures are complete from the start, so callbacks run in the program's order. Hooks rely on that.
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() {
    return completed(c10::ListType::ofTensors(), results_);
  }
  c10::intrusive_ptr<c10::ivalue::Future> getFutureResult() { return completed(c10::IntType::get(), 0); }

 private:
  void block() {
    std::optional<pybind11::gil_scoped_release> released;
    if (PyGILState_Check()) released.emplace();
    std::unique_lock<std::mutex> lock(mutex_);
    cv_.wait(lock, [&] { return completed_; });
  }

  c10::intrusive_ptr<c10::ivalue::Future> completed(c10::TypePtr type, c10::IValue value) {
    block();
    auto future = c10::make_intrusive<c10::ivalue::Future>(std::move(type));
    if (auto error = exception())
      future->setError(error);
    else
      future->markCompleted(std::move(value));
    return future;
  }

  std::vector<at::Tensor> results_;
};

// A thread's means of ending a `Pending`. It does not keep the results alive, since the program may count its
// memory as soon as it wakes, before that thread has run again.
class Completion {
 public:
  explicit Completion(const c10::intrusive_ptr<Pending>& work) : work_(work) {}

  void succeed() {
    if (auto work = work_.lock()) work->succeed();
  }
  void fail(const std::string& message, bool as_backend_error) {
    if (auto work = work_.lock()) work->fail(message, as_backend_error);
  }

 private:
  c10::weak_intrusive_ptr<Pending> work_;
};

}  // namespace samedevice
