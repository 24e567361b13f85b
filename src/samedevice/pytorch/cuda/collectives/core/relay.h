// A c10d backend that hands every call to a Python object, which torch's own bindings do not allow.
#pragma once
#include <ATen/PythonTorchFunctionTLS.h>
#include <pybind11/chrono.h>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "work.h"

namespace samedevice {

namespace py = pybind11;
using Tensors = std::vector<at::Tensor>;
using Lists = std::vector<Tensors>;
using Sizes = std::vector<int64_t>;
using WorkPtr = c10::intrusive_ptr<c10d::Work>;
using namespace c10d;

// The GIL, with torch.compile and torch function modes kept from seeing our own Python code.
class InPython {
  using TorchFunction = at::impl::PythonTorchFunctionTLS;

 public:
  InPython() { TorchFunction::set_disabled_state(at::impl::ALL_DISABLED); }
  ~InPython() {
    TorchFunction::set_disabled_state(torch_function_);
    set_evaluator_(evaluator_);
  }

 private:
  py::gil_scoped_acquire gil_;
  at::impl::TorchFunctionDisabledState torch_function_ = TorchFunction::get_disabled_state();
  py::object set_evaluator_ =
      py::module_::import("torch._C").attr("_dynamo").attr("eval_frame").attr("set_eval_frame");
  py::object evaluator_ = set_evaluator_(py::none());
};

class Relay final : public Backend {
 public:
  Relay(std::string name, int rank, int size, py::object handler)
      : Backend(rank, size), handler(handler.release()), name_(std::move(name)) {}
  ~Relay() {
    if (!Py_IsInitialized()) return;
    py::gil_scoped_acquire gil;
    handler.dec_ref();
  }

  const py::handle handler;

  const std::string getBackendName() const { return name_; }
  bool supportsSplitting() const { return true; }
  bool supportsCoalescing() const { return name_ == "nccl"; }
  void setSequenceNumberForGroup() {}
  uint64_t getSequenceNumberForGroup() { return calls_; }
  void setTimeout(std::chrono::milliseconds timeout) { ask<void>("_set_default_timeout", timeout); }
  void eagerConnectSingleDevice(at::Device device) { ask<void>("connect", device); }
  void waitForPendingWorks() { ask<void>("drain"); }
  void startCoalescing() { ask<void>("start_coalescing"); }
  WorkPtr endCoalescing() { return ask<c10::intrusive_ptr<Pending>>("end_coalescing"); }
  void enableCollectivesTiming() { ask<void>("decline", "the timing of collectives"); }
  void registerOnCompletionHook(std::function<void(std::shared_ptr<WorkInfo>)>&&) {
    ask<void>("decline", "hooks that time collectives");
  }

  c10::intrusive_ptr<Options> getBackendOptions() { return c10::make_intrusive<Options>(name_); }
  c10::intrusive_ptr<Backend> split(const c10::intrusive_ptr<Store>& store, const std::vector<int>& ranks,
                                    const c10::intrusive_ptr<Options>& options) {
    if (std::find(ranks.begin(), ranks.end(), rank_) == ranks.end()) return nullptr;
    return ask<c10::intrusive_ptr<Relay>>("split", store, ranks, options->timeout);
  }

  WorkPtr broadcast(Tensors& tensors, const BroadcastOptions& o) { return start("broadcast", tensors, o); }
  WorkPtr allreduce(Tensors& tensors, const AllreduceOptions& o) { return start("allreduce", tensors, o); }
  WorkPtr allreduce_sparse(Tensors& tensors, const AllreduceOptions& o) {
    return start("allreduce", tensors, o);
  }
  WorkPtr allreduce_coalesced(Tensors& tensors, const AllreduceCoalescedOptions& o) {
    return start("allreduce_coalesced", tensors, o);
  }
  WorkPtr reduce(Tensors& tensors, const ReduceOptions& o) { return start("reduce", tensors, o); }
  WorkPtr allgather(Lists& to, Tensors& from, const AllgatherOptions& o) {
    return start("allgather", to, from, o);
  }
  WorkPtr _allgather_base(at::Tensor& to, at::Tensor& from, const AllgatherOptions& o) {
    return start("_allgather_base", to, from, o);
  }
  WorkPtr allgather_coalesced(Lists& to, Tensors& from, const AllgatherOptions& o) {
    return start("allgather_coalesced", to, from, o);
  }
  WorkPtr allgather_into_tensor_coalesced(Tensors& to, Tensors& from, const AllgatherOptions& o) {
    return each("_allgather_base", to, from, o);
  }
  WorkPtr gather(Lists& to, Tensors& from, const GatherOptions& o) { return start("gather", to, from, o); }
  WorkPtr gather_into_tensor(at::Tensor& to, at::Tensor& from, const GatherOptions& o) {
    return start("gather_into_tensor", to, from, o);
  }
  WorkPtr scatter(Tensors& to, Lists& from, const ScatterOptions& o) { return start("scatter", to, from, o); }
  WorkPtr reduce_scatter(Tensors& to, Lists& from, const ReduceScatterOptions& o) {
    return start("reduce_scatter", to, from, o);
  }
  WorkPtr _reduce_scatter_base(at::Tensor& to, at::Tensor& from, const ReduceScatterOptions& o) {
    return start("_reduce_scatter_base", to, from, o);
  }
  WorkPtr reduce_scatter_tensor_coalesced(Tensors& to, Tensors& from, const ReduceScatterOptions& o) {
    return each("_reduce_scatter_base", to, from, o);
  }
  WorkPtr alltoall(Tensors& to, Tensors& from, const AllToAllOptions& o) {
    return start("alltoall", to, from, o);
  }
  WorkPtr alltoall_base(at::Tensor& to, at::Tensor& from, Sizes& to_sizes, Sizes& from_sizes,
                        const AllToAllOptions& o) {
    return start("alltoall_base", to, from, to_sizes, from_sizes, o);
  }
  WorkPtr send(Tensors& tensors, int peer, int tag) { return start("send", tensors, peer, tag); }
  WorkPtr recv(Tensors& tensors, int peer, int tag) { return start("recv", tensors, peer, tag); }
  WorkPtr recvAnysource(Tensors& tensors, int tag) { return start("recv_anysource", tensors, tag); }
  WorkPtr barrier(const BarrierOptions& o) { return start("barrier", o); }

 private:
  template <class Answer, class... Arguments>
  Answer ask(const char* method, const Arguments&... arguments) {
    InPython python;
    py::object answer = handler.attr(method)(py::cast(arguments, py::return_value_policy::copy)...);
    if constexpr (!std::is_void_v<Answer>) return answer.cast<Answer>();
  }

  template <class... Arguments>
  WorkPtr start(const char* method, const Arguments&... arguments) {
    calls_++;
    return ask<c10::intrusive_ptr<Pending>>(method, arguments...);
  }

  template <class Settings>
  WorkPtr each(const char* method, const Tensors& to, const Tensors& from, const Settings& settings) {
    return start("each", method, to, from, settings);
  }

  const std::string name_;
  std::atomic<uint64_t> calls_{0};
};

}  // namespace samedevice
