// Python's stacks, interned in a tree so that each is one integer.
#include "tracking.h"

#include <c10/util/SmallVector.h>
#include <frameobject.h>

namespace tracking {
namespace {

// Recursion over ever new data has no end of stacks. Past this, a new one keeps only the user's innermost
// frame.
constexpr size_t kMaxStackNodes = 1 << 17;

struct Position {
  PyCodeObject* code;  // kept alive by its running frame
  int offset;
};

auto& stack_nodes = immortal<std::vector<StackNode>>(1);
auto& stack_ids = immortal<Interned>();
auto& line_ids = immortal<Interned>();
auto& file_kinds = immortal<ska::flat_hash_map<PyObject*, FileKind>>();
auto& last_path = immortal<std::vector<Id>>();  // consecutive calls share most of their stack

FileKind kind_of(PyCodeObject* code) {
  PyObject* name = code->co_filename;
  if (auto known = file_kinds.find(name); known != file_kinds.end()) return known->second;
  PyObject* answer = ask_python(configuration.classify_file, {name});
  if (!answer) return drop_own_error(), Library;
  auto kind = FileKind(PyLong_AsLong(answer));
  Py_DECREF(answer);
  return file_kinds[Py_NewRef(name)] = kind;
}

// The stack of `position` called from `caller`, or 0 if it is new and `may_add` is false.
Id intern_frame(Id caller, Position position, bool may_add) {
  Key key{uintptr_t(position.code), uint64_t(caller) << 32 | uint32_t(position.offset)};
  if (auto known = stack_ids.find(key); known != stack_ids.end()) return known->second;
  if (!may_add) return 0;
  FileKind kind = kind_of(position.code);
  StackNode node = stack_nodes[caller];
  if (kind == User) {
    uint64_t line = PyCode_Addr2Line(position.code, position.offset);
    Key file_and_line{uintptr_t(position.code->co_filename), line};
    node.user_line = line_ids.emplace(file_and_line, line_ids.size() + 1).first->second;
  }
  node.handoff = kind == Handoff || (node.handoff && kind != User);
  node.code = Py_NewRef(position.code);
  node.offset = position.offset;
  node.caller = caller;
  stack_nodes.push_back(node);
  return stack_ids[key] = stack_nodes.size() - 1;
}

int offset_of(PyFrameObject* frame) {
#if PY_VERSION_HEX >= 0x030B0000
  return PyFrame_GetLasti(frame);
#else
  return frame->f_lasti * 2;
#endif
}

}  // namespace

Id current_stack() {
  c10::SmallVector<Position, 64> positions;  // innermost first
  for (auto* frame = PyThreadState_GetFrame(PyThreadState_Get()); frame;) {
    positions.push_back({PyFrame_GetCode(frame), offset_of(frame)});
    Py_DECREF(positions.back().code);
    PyFrameObject* inner = std::exchange(frame, PyFrame_GetBack(frame));
    Py_DECREF(inner);
  }
  Id stack = 0;
  for (size_t depth = 0; depth < positions.size(); depth++) {
    Position position = positions[positions.size() - 1 - depth];
    if (depth >= last_path.size()) last_path.resize(depth + 1);
    const StackNode& last = stack_nodes[last_path[depth]];
    if (last.caller == stack && last.code == (PyObject*)position.code && last.offset == position.offset) {
      stack = last_path[depth];
    } else if ((stack = intern_frame(stack, position, stack_nodes.size() < kMaxStackNodes))) {
      last_path[depth] = stack;
    } else {
      for (Position inner : positions) {
        if (kind_of(inner.code) == User)
          return intern_frame(0, inner, stack_nodes.size() < 2 * kMaxStackNodes);
      }
      return 0;
    }
  }
  return stack;
}

StackNode stack_node(Id stack) { return stack_nodes[stack]; }

// (code, offset, the caller's stack)
PyObject* describe_stack(PyObject*, PyObject* stack) {
  size_t index = PyLong_AsSize_t(stack);
  if (!index || index >= stack_nodes.size()) return PyErr_Format(PyExc_IndexError, "no such stack");
  StackNode node = stack_nodes[index];
  return Py_BuildValue("OiI", node.code, node.offset, node.caller);
}

}  // namespace tracking
