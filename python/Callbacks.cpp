// Lets a session's model call Python, as `_callbacks.py` has planned.
#include "Arrays.h"
#include "Jit.h"

#include <algorithm>

namespace tencast::python {
namespace {

void runCallback(nb::handle function, CallbackArrays operands, CallbackArrays results) {
  nb::list copies;
  for (std::span<char> operand : operands)
    copies.append(nb::bytes(operand.data(), operand.size()));
  nb::object given = function(copies);
  for (size_t place = 0; place < results.size(); ++place) {
    auto bytes = nb::cast<nb::bytes>(given[place]);
    if (bytes.size() != results[place].size())
      throw std::length_error("internal error: a callback's result has the wrong size");
    std::copy_n(bytes.c_str(), bytes.size(), results[place].data());
  }
}

/// A failure leaves Python's error set, for `callInterruptibly` to raise on this same thread.
void setCallbacks(api::Session &session, const nb::tuple &functions) {
  // The session's Python object keeps the tuple alive, since its last owner may lack the GIL.
  session.setCallbacks([all = nb::handle(functions)](int32_t index, CallbackArrays operands,
                                                     CallbackArrays results) {
    nb::gil_scoped_acquire acquire;
    try {
      runCallback(nb::object(all[index]), operands, results);
      return true;
    } catch (nb::python_error &error) {
      error.restore();
    } catch (const std::exception &error) {
      PyErr_SetString(PyExc_RuntimeError, error.what());
    }
    return false;
  });
}

} // namespace

void bindCallbacks(nb::module_ &module) {
  module.def("set_callbacks", setCallbacks, nb::keep_alive<1, 2>());
}

} // namespace tencast::python
