// Stand-ins for calls that are too common to be made in Python. They work on CPU aliases.
#pragma once
#include "core.h"

namespace samedevice {

// Replaces the arguments on the stack with the results. Or it returns false, and has changed nothing.
using Shortcut = bool (*)(const c10::OperatorHandle&, c10::Stack&);

// Each is null for an operator that it does not know.
Shortcut attention_shortcut(const std::string& operator_name);
Shortcut half_product_shortcut(const std::string& operator_name);
Shortcut foreach_shortcut(const std::string& operator_name);
Shortcut recurrent_shortcut(const std::string& operator_name);

// For quick runs, whose own kernel has the key BackendSelect, and decides there whether a call is computed.
// It is set as the engine starts, before any verdict.
inline bool passes_backend_select = false;

}  // namespace samedevice
