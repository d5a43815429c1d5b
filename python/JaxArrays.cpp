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

/// Fibonacci hashing.
size_t getSlot(uintptr_t key, int bits) { return key * 0x9e3779b97f4a7c15 >> (64 - bits); }
uintptr_t toKey(nb::handle object) { return reinterpret_cast<uintptr_t>(object.ptr()); }

struct ArraySlot {
  /// Python gives all who ask the same weak reference to an object, so this identifies the array,
  /// and no later one at its address.
  nb::object reference;
  ArrayFacts facts;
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

/// It is never destroyed. A static's own guard could deadlock with the GIL.
Knowledge &getKnowledge() {
  static Knowledge *knowledge = nullptr;
  if (!knowledge)
    if (auto made = std::make_unique<Knowledge>(); !knowledge)
      knowledge = made.release();
  return *knowledge;
}

nb::object getWeakReference(nb::handle array) {
  return stealChecked(PyWeakref_NewRef(array.ptr(), nullptr));
}

ArraySlot &findSlot(nb::handle array) {
  return getKnowledge().arrays[getSlot(toKey(array), arraySlotBits)];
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

ArrayFacts recall(nb::handle array) {
  static nb::handle avalName = intern("aval");
  static nb::handle shardingName = intern("_sharding");
  static nb::handle committedName = intern("_committed");
  nb::object reference = getWeakReference(array);
  ArraySlot &slot = findSlot(array);
  if (slot.reference.is(reference))
    return slot.facts;
  ValueId kind = getKindId(nb::getattr(array, avalName), nb::getattr(array, shardingName),
                           nb::getattr(array, committedName).is(Py_True));
  slot = {std::move(reference), {kind}};
  return {kind};
}

void remember(nb::handle array, ArrayFacts facts) {
  findSlot(array) = {getWeakReference(array), facts};
}

bool isDeleted(nb::handle array) { return getKnowledge().isDeleted(array).is(Py_True); }

void *askForAddress(nb::handle array) {
  return PyLong_AsVoidPtr(getKnowledge().getAddress(array).ptr());
}

void waitUntilReady(const nb::list &arrays) { getKnowledge().wait(arrays); }

} // namespace tencast::python
