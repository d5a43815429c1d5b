// A dictionary of arrays as a session's feeds.
#pragma once

#include "DLPack.h"

#include <forward_list>

namespace tencast::python {

/// Keeps the arrays alive and in place while the GIL is released.
class Feeds {
public:
  /// Only a `session` takes feeds that are not dense, and only one on a GPU those that are there.
  explicit Feeds(const api::Session *session = nullptr) : session(session) {}

  /// False, unless `object` is a dict from strings to arrays. They follow any borrowed before.
  bool borrow(nb::handle object);
  /// Has the outputs stay on the session's GPU, even if no feed is there.
  void takeStream();

  std::span<const api::Feed> get() const { return feeds; }
  /// That on which the feeds on a GPU are ready. Null if there are none.
  const api::Stream *getStream() const { return stream.queue ? &stream : nullptr; }

private:
  void addOnHost(std::string_view name, nb::object &value);
  void addOnGpu(std::string_view name, nb::handle value, int index);
  std::string_view getTypeName(PyArrayObject *array);

  const api::Session *session;
  api::Stream stream;
  bool hasWaited = false;
  std::vector<api::Feed> feeds;
  std::vector<nb::object> owners;
  std::forward_list<GpuArray> gpuArrays;
  std::forward_list<std::string> otherTypes;
};

} // namespace tencast::python
