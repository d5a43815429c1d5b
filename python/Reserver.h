// Has XLA make the arrays for a call's results, which compiled code then writes.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <vector>

namespace tencast::python {

namespace nb = nanobind;

/// New `jax.Array`s that no one else has seen.
struct Reservation {
  nb::list arrays;
  std::vector<void *> addresses;
};

/// Runs a program that `_placement.py` has compiled. Its first result is a table of the addresses
/// of the others, which are the arrays for one or more calls.
class Reserver {
public:
  /// `execute` is that program's `execute_sharded`. `handlers` make the arrays of one call.
  Reserver(nb::object execute, nb::handle tableHandler, nb::list handlers);

  /// The first arrays hold the values of the `donors`, which are then deleted. They have the same
  /// memory, unless a view or a queued computation still needs that.
  Reservation reserve(const nb::list &donors);

private:
  /// What one run of the program has made.
  struct Batch {
    nb::object consume; ///< Makes the next arrays. Until then, Python cannot reach them.
    std::vector<void *> addresses;
    size_t taken = 0;
  };

  Batch makeBatch(const nb::list &donors, nb::list &firstArrays) const;

  nb::object execute;
  nb::list handlers;
  nb::list firstHandlers; ///< With the table's.
  std::optional<Batch> spare;
  bool isVerified = false;
};

} // namespace tencast::python
