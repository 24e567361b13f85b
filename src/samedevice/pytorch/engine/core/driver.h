// CUDA's driver, which a process loses if it is forked after its parent has started it.
#pragma once
#include "core.h"

namespace samedevice {

// Throws the error that each of the driver's calls gives in such a process.
inline void require_driver() {
  if (in_bad_fork()) Callbacks().ask("cuda_error", "initialization error");
}

}  // namespace samedevice
