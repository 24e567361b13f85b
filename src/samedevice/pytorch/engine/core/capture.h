// What the kernel and the capture of CUDA graphs need of each other.
#pragma once
#include "verdicts.h"

namespace samedevice {

// What the CPU's kernel does inside is no part of the program, so autograd and autocast must not see it.
class BelowAutograd {
  c10::impl::ExcludeDispatchKeyGuard guard_{c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                            c10::autocast_dispatch_keyset};
};

// kernel.cpp: the results of a call that the rules have accepted.
c10::Stack compute(const c10::OperatorHandle&, DispatchKey, const Verdict&, Arguments);

// capture.cpp: the same, while this thread captures a graph.
c10::Stack capture(const c10::OperatorHandle&, DispatchKey, const Verdict&, Arguments);
void check_copy_for_capture(const Tensor& to, const Tensor& from);

}  // namespace samedevice
