// Keeps the facts in direct-mapped tables, where a collision only makes one array be asked again.
#include "JaxArrays.h"

#include "Arrays.h"
#include "Jit.h"

#include <array>

namespace tencast::python {
namespace {

/// With a thousand leaves and their successors, nine in ten have a slot to themselves.
constexpr int arraySlotBits = 14;
constexpr int kindSlotBits = 10;
/// Of the Python object. It need not be exact.
constexpr size_t minArrayBytes = 256;

/// Fibonacci hashing.
size_t getSlot(uintptr_t key, int bits) { return key * 0x9e3779b97f4a7c15 >> (64 - bits); }
uintptr_t toKey(nb::handle object) { return reinterpret_cast<uintptr_t>(object.ptr()); }

struct ArraySlot {
  PyObject *address = nullptr;
  /// Python gives all who ask the same weak reference to an object, so this tells the array from a
  /// later one at its address. It is null if the array has only been noticed.
  nb::object reference;
  ValueId kind = 0;
  const void *data = nullptr;
};

/// Saves hashing and comparing the very objects that an earlier array had.
struct KindSlot {
  nb::object aval;
  nb::object sharding;
  bool isCommitted = false;
  ValueId id = 0;
};

struct Knowledge {
  nb::object library = nb::module_::import_("jaxlib._jax");
  nb::object arrayType = library.attr("ArrayImpl");
  nb::object isDeleted = arrayType.attr("is_deleted");
  nb::object getAddress = arrayType.attr("unsafe_buffer_pointer");
  nb::object wait = library.attr("batched_block_until_ready");

  nb::dict ids;
  ValueId nextId = 0;
  std::array<ArraySlot, 1 << arraySlotBits> arrays;
  std::array<KindSlot, 1 << kindSlotBits> kinds;
};

/// It is never destroyed. A local static's guard could deadlock with the GIL.
Knowledge *knowledge = nullptr;

[[gnu::noinline]] void makeKnowledge() {
  if (auto made = std::make_unique<Knowledge>(); !knowledge)
    knowledge = made.release();
}

Knowledge &getKnowledge() {
  if (!knowledge)
    makeKnowledge();
  return *knowledge;
}

nb::object getWeakReference(nb::handle array) {
  return stealChecked(PyWeakref_NewRef(array.ptr(), nullptr));
}

/// Quicker than a call through nanobind's back end.
nb::object callOn(nb::handle function, nb::handle array) {
  return stealChecked(PyObject_CallFunctionObjArgs(function.ptr(), array.ptr(), nullptr));
}

ArraySlot &findSlot(nb::handle array) {
  // Arrays that lie side by side, as a call's results do, get slots side by side.
  uintptr_t place = toKey(array) / minArrayBytes;
  auto &slots = getKnowledge().arrays;
  return slots[(place + getSlot(place >> arraySlotBits, arraySlotBits)) % slots.size()];
}

ArraySlot *findRemembered(nb::handle array) {
  ArraySlot &slot = findSlot(array);
  if (slot.address != array.ptr() || !slot.reference.is_valid())
    return nullptr;
  // To make a reference may start the collector, and so let another thread change the slot.
  nb::object reference = getWeakReference(array);
  if (slot.reference.is(reference))
    return &slot;
  slot = {};
  return nullptr;
}

} // namespace

ValueId getValueId(nb::handle value) {
  Knowledge &known = getKnowledge();
  PyObject *found = PyDict_GetItemWithError(known.ids.ptr(), value.ptr());
  if (!found && PyErr_Occurred())
    throw nb::python_error();
  return nb::cast<ValueId>(found ? nb::borrow(found)
                                 : known.ids.attr("setdefault")(value, known.nextId++));
}

ValueId getKindId(nb::handle aval, nb::handle sharding, bool isCommitted) {
  KindSlot &slot =
      getKnowledge().kinds[getSlot(toKey(aval) * 3 + toKey(sharding) + isCommitted, kindSlotBits)];
  if (slot.aval.is(aval) && slot.sharding.is(sharding) && slot.isCommitted == isCommitted)
    return slot.id;
  ValueId id = getValueId(nb::make_tuple(aval, sharding, isCommitted));
  // To release the old objects may run other threads, which must find the slot whole.
  KindSlot replaced{nb::borrow(aval), nb::borrow(sharding), isCommitted, id};
  std::swap(slot, replaced);
  return id;
}

bool isJaxArray(nb::handle object) { return object.type().is(getKnowledge().arrayType); }

ValueId getKindId(nb::handle array) {
  static nb::handle avalName = intern("aval");
  static nb::handle shardingName = intern("_sharding");
  static nb::handle committedName = intern("_committed");
  if (ArraySlot *slot = findRemembered(array))
    return slot->kind;
  return getKindId(nb::getattr(array, avalName), nb::getattr(array, shardingName),
                   nb::getattr(array, committedName).is(Py_True));
}

void remember(nb::handle array, ValueId kind, const void *data) {
  findSlot(array) = {array.ptr(), getWeakReference(array), kind, data};
}

void notice(nb::handle array, const void *data) {
  if (ArraySlot &slot = findSlot(array); slot.address == array.ptr() && slot.data == data)
    remember(array, getKindId(array), data);
  else
    slot = {.address = array.ptr(), .data = data};
}

const void *recallData(nb::handle array) {
  ArraySlot *slot = findRemembered(array);
  return slot ? slot->data : nullptr;
}

bool forget(nb::handle array) {
  ArraySlot *slot = findRemembered(array);
  if (slot)
    *slot = {};
  return slot;
}

bool isDeleted(nb::handle array) { return callOn(getKnowledge().isDeleted, array).is(Py_True); }

void *askForAddress(nb::handle array) {
  return PyLong_AsVoidPtr(callOn(getKnowledge().getAddress, array).ptr());
}

bool waitUntilReady(const nb::list &arrays) {
  try {
    getKnowledge().wait(arrays);
    return true;
  } catch (const nb::python_error &error) {
    if (!error.matches(PyExc_RuntimeError))
      throw;
    return false;
  }
}

} // namespace tencast::python
