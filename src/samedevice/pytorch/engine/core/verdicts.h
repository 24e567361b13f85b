#pragma once
#include "shortcuts.h"

namespace samedevice {

// How to run a call that the rules accept. The fields are described in operator_call.py.
struct Verdict {
  DeviceIndex device;
  bool on_host, bumps_versions, waits, copies;
  uint32_t host_results;
  optional<c10::OperatorHandle> stand_in;
  Shortcut shortcut;  // null for most; the core's own choice
};

using Arguments = c10::ArrayRef<IValue>;

// Throws the error that the rules give. `identity` stands for the operator and the key.
const Verdict& judge(const c10::OperatorHandle&, DispatchKey, uint64_t identity, Arguments);

// Another way to run a call whose CPU kernel threw `message`, if the rules know one. May throw.
optional<c10::OperatorHandle> rescue(const c10::OperatorHandle&, DispatchKey, Arguments, const char* message);

}  // namespace samedevice
