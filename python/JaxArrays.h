// What is known of the `jax.Array`s that calls have seen or made.
//
// To ask jaxlib for an array's type, place, layout and address costs more than `jax.jit` spends on
// the whole leaf. None of them ever changes, so they are remembered. All of this needs the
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

/// Whether it is a concrete `jax.Array` of numbers. Only such go to the functions below.
bool isJaxArray(nb::handle object);

ValueId getKindId(nb::handle array);

/// For an array that is ready, and dense in the host's memory at `data`.
void remember(nb::handle array, ValueId kind, const void *data);
/// The same, for an array that may never come again. It is remembered when it does.
void notice(nb::handle array, const void *data);
/// Null unless the array is remembered. It dangles if the array has been deleted.
const void *recallData(nb::handle array);
/// For an array that is about to be deleted. False if it was not remembered.
bool forget(nb::handle array);

bool isDeleted(nb::handle array);
/// It does not wait for the array's value.
void *askForAddress(nb::handle array);
/// False if one has been deleted, or its computation has failed.
bool waitUntilReady(const nb::list &arrays);

} // namespace tencast::python
