// Noticing the results that hold an infinity or a NaN. This reads them, and so needs virtual GPUs.
#include "tracking.h"

#include <c10/core/TensorImpl.h>

#include <cmath>
#include <cstring>

namespace tracking {
namespace {

PyObject* listener = nullptr;
int64_t most_elements = 0;
bool reads_every_dtype = false;  // until then, only float16 on a GPU is read

// The exponents of the numbers that fill one word, or 0 for a dtype that has none.
uint64_t exponent_bits(c10::ScalarType dtype) {
  switch (dtype) {
    case c10::kHalf:
      return 0x7C007C007C007C00;
    case c10::kBFloat16:
      return 0x7F807F807F807F80;
    case c10::kFloat:
      return 0x7F8000007F800000;
    case c10::kDouble:
      return 0x7FF0000000000000;
    default:
      return 0;
  }
}

// An infinity or a NaN has all ones in its exponent, so adding one to that carries into the sign's place.
bool has_full_exponent(const char* bytes, size_t size, uint64_t exponents) {
  uint64_t ones = exponents & ~(exponents << 1), signs = (exponents << 1) & ~exponents, sums = 0, word;
  for (; size >= sizeof word; bytes += sizeof word, size -= sizeof word) {
    std::memcpy(&word, bytes, sizeof word);
    sums |= (word & exponents) + ones;
  }
  word = 0;
  std::memcpy(&word, bytes, size);
  return (sums | ((word & exponents) + ones)) & signs;
}

// For a view with gaps or repeats, this reads all from its first element to its last.
bool is_non_finite(PyObject* object) {
  if (PyFloat_CheckExact(object)) return !std::isfinite(PyFloat_AS_DOUBLE(object));
  const c10::TensorImpl* tensor = plain_tensor(object);
  uint64_t exponents = tensor ? exponent_bits(c10::typeMetaToScalarType(tensor->dtype())) : 0;
  if (!exponents || !tensor->has_storage() || tensor->is_nested() || !tensor->numel()) return false;
  int64_t extent = 1;
  for (int64_t dim = 0; dim < tensor->dim(); dim++) extent += (tensor->size(dim) - 1) * tensor->stride(dim);
  const c10::Storage& storage = tensor->unsafe_storage();
  size_t start = tensor->storage_offset() * tensor->itemsize(), size = extent * tensor->itemsize();
  if (extent > most_elements || !storage.data() || start + size > storage.nbytes()) return false;
  return has_full_exponent(static_cast<const char*>(storage.data()) + start, size, exponents);
}

bool is_float16_on_gpu(PyObject* object) {
  const c10::TensorImpl* tensor = plain_tensor(object);
  return tensor && is_on_gpu(tensor) && tensor->dtype() == c10::kHalf;
}

}  // namespace

PyObject* listener_for(PyObject* result) {
  bool is_read = listener && (reads_every_dtype || is_float16_on_gpu(result));
  return is_read && is_non_finite(result) ? listener : nullptr;
}

PyObject* watch_values(PyObject*, PyObject* arguments) {
  if (!PyArg_ParseTuple(arguments, "OL", &listener, &most_elements)) return nullptr;
  Py_INCREF(listener);
  Py_RETURN_NONE;
}

PyObject* read_every_dtype(PyObject*, PyObject*) {
  reads_every_dtype = true;
  Py_RETURN_NONE;
}

PyObject* holds_non_finite(PyObject*, PyObject* value) {
  try {
    return PyBool_FromLong(is_non_finite(value));
  } catch (const std::exception& error) {
    return PyErr_Format(PyExc_RuntimeError, "%s", error.what());
  }
}

}  // namespace tracking
