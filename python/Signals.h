// Lets Python's signal handlers, or another thread, end a long call.
#pragma once

#include "api/Api.h"

#include <nanobind/nanobind.h>

#include <pthread.h>

namespace tencast::python {

namespace nb = nanobind;

using Flag = std::atomic<bool>;

/// The only thread on which Python handles signals.
inline unsigned long mainThread = 0;

inline void findMainThread() {
  mainThread = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  pthread_atfork(nullptr, nullptr, [] { mainThread = PyThread_get_thread_ident(); });
}

inline bool runSignalHandlers() {
  nb::gil_scoped_acquire acquire;
  return PyErr_CheckSignals() != 0;
}

/// Calls `work` without the GIL. It ends early if `flag`, which may be null, is set, or if the
/// handler of a signal raises an exception.
template <typename Work>
void callInterruptibly(const Flag *flag, Work work) {
  bool isMain = PyThread_get_thread_ident() == mainThread;
  try {
    nb::gil_scoped_release release;
    work(api::Interrupter{flag, isMain ? runSignalHandlers : nullptr});
  } catch (const api::Error &) {
    if (PyErr_Occurred())
      throw nb::python_error();
    if (flag && *flag)
      throw api::Error(
          "the call was ended, because the terminate or cancellation flag of its options is set");
    throw;
  }
}

} // namespace tencast::python
