// What is known of the `jax.Array`s that calls have seen or made.
//
// To ask jaxlib for an array's type, place, layout and address costs more than `jax.jit` spends on
// the whole leaf. None of them ever changes, so each array is asked once. All of this needs the
// GIL.
#pragma once

#include <nanobind/nanobind.h>

namespace tencast::python {

namespace nb = nanobind;

/// A small number that stands for a hashable value, and for all that equal it.
using ValueId = int64_t;
ValueId getValueId(nb::handle value);

/// For an array's abstract value, its sharding, and whether it is committed.
ValueId getKindId(nb::handle aval, nb::handle sharding, bool isCommitted);

struct ArrayFacts {
  ValueId kind = 0;
  /// Set only for an array that is ready and dense in the host's memory. It dangles once the array
  /// has been deleted.
  const void *data = nullptr;
};

/// Whether it is a concrete `jax.Array` of numbers. Only such go to the functions below.
bool isJaxArray(nb::handle object);

ArrayFacts recall(nb::handle array);
void remember(nb::handle array, ArrayFacts facts);

bool isDeleted(nb::handle array);
/// It does not wait for the array's value.
void *askForAddress(nb::handle array);
void waitUntilReady(const nb::list &arrays);

} // namespace tencast::python
