// Watches calls from Python into PyTorch: where each tensor came from, and what a failing call was given.
//
// Everything here runs with the GIL held, which is the only lock. Calling Python may release the GIL or
// come back in, so no iterator or reference into a table is kept across such a call.
#pragma once

#include <Python.h>
#include <c10/util/flat_hash_map.h>

#include <cstdint>
#include <initializer_list>
#include <utility>
#include <vector>

namespace c10 {
struct TensorImpl;
}

namespace tracking {

using Id = uint32_t;  // of an interned stack or site; 0 is none

constexpr int kCpu = -1, kNoDevice = -2;  // any other device number is a GPU's index

template <class TensorImpl>  // which is not yet complete here
bool is_on_gpu(const TensorImpl* tensor) {
  return tensor->is_cuda() || tensor->is_mps();
}

// The arguments of a call, in whichever of Python's calling conventions it came.
struct Call {
  Id function;  // an index into the list that Python keeps
  PyObject* self;
  PyObject* const* values;
  Py_ssize_t positional;
  PyObject* keyword_names;  // a tuple, whose values follow the positional ones
  PyObject* keywords;       // or else a dict
};

// What Python says of a watched function.
enum Role { Computes, Moves, AdoptsStorage, MakesGenerator, Allocates, WritesInPlace };
// What Python says of a source file. A handoff is library code that makes copies or batches for its caller.
enum FileKind { Library, User, Handoff };

struct Configuration {
  PyObject* classify_file;
  PyObject* on_failure;
  PyObject* on_own_error;
  PyObject* set_eval_frame;
  PyTypeObject* tensor_type;
  PyTypeObject* generator_type;
  Py_ssize_t impl_offset;  // of the TensorImpl pointer in a tensor object
  uint64_t* device_ops;    // null if the engine counts
};
inline Configuration configuration;

// Tables are never destroyed: the tensors in them may outlive the interpreter.
template <class T, class... Arguments>
T& immortal(Arguments... arguments) {
  return *new T(arguments...);
}

using Key = std::pair<uint64_t, uint64_t>;
struct KeyHash {
  size_t operator()(Key key) const {
    return key.first * 0xD6E8FEB86659FD93u + (key.second ^ key.second >> 29);
  }
};
using Interned = ska::flat_hash_map<Key, Id, KeyHash>;

struct StackNode {
  PyObject* code;
  int offset;
  Id caller;
  Id user_line;  // equal for stacks whose innermost line of the user's is the same
  bool handoff;  // a handoff is running inside that line
};

PyObject* ask_python(PyObject* function, std::initializer_list<PyObject*> arguments);
void drop_own_error();  // the one that is pending

Id current_stack();
StackNode stack_node(Id stack);
PyObject* describe_stack(PyObject*, PyObject* stack);

// Null unless the object is a tensor on the CPU or a GPU, and one that Python does not implement.
c10::TensorImpl* plain_tensor(PyObject* object);
// Returns whether the call has made a tensor with memory of its own.
bool record_result(const Call& call, Role role, PyObject* result);
PyObject* describe_origin(PyObject*, PyObject* value);
PyObject* describe_site(PyObject*, PyObject* site);
PyObject* set_lifted(PyObject*, PyObject* lifted);
PyObject* forward_stack(PyObject*, PyObject* sequence_number);

PyObject* listener_for(PyObject* result);  // null unless Python is to hear of the result's values
PyObject* watch_values(PyObject*, PyObject* arguments);
PyObject* read_every_dtype(PyObject*, PyObject*);
PyObject* holds_non_finite(PyObject*, PyObject* value);

PyObject* watch(PyObject*, PyObject* arguments);

}  // namespace tracking
