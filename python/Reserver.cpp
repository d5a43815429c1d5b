// The custom call in that program, and the handing out of its results.
#include "Reserver.h"

#include "Buffer.h"
#include "JaxArrays.h"
#include "Jit.h"
#include "api/Api.h"

namespace tencast::python {
namespace {

/// The beginnings of the structures in version 0 of XLA's foreign function interface, whose later
/// minor versions only add members. The module is built without jaxlib, which has the header.
namespace ffi {

struct Extension;

struct Header {
  size_t size;
  Extension *extension;
};

struct Version {
  Header header;
  int major;
  int minor;
};

struct Metadata {
  size_t size;
  Version version;
  uint32_t traits;
};

struct Extension {
  size_t size;
  int type;
  Extension *next;
  Metadata *metadata; ///< If the type is `asksForMetadata`.
};
constexpr int asksForMetadata = 1;
constexpr int minorVersion = 3; ///< That of jaxlib 0.10.

struct Api {
  Header header;
  Version version;
};

struct Array {
  Header header;
  int type;
  void *data;
};

struct Arrays {
  Header header;
  int64_t count;
  int *kinds;
  Array **items;
};

struct CallFrame {
  Header header;
  const Api *api;
  void *context;
  int stage;
  Arrays operands;
  Arrays results;
};

} // namespace ffi

/// Writes the addresses of its other results into the first, and leaves those as they are. It
/// returns no error.
void *listAddresses(ffi::CallFrame *frame) {
  for (ffi::Extension *extension = frame->header.extension; extension;
       extension = extension->next) {
    if (extension->type != ffi::asksForMetadata)
      continue;
    // XLA refuses a minor version once it is a year old.
    int minor = frame->api ? frame->api->version.minor : ffi::minorVersion;
    extension->metadata->version = {{sizeof(ffi::Version), nullptr}, 0, minor};
    extension->metadata->traits = 0;
    return nullptr;
  }
  auto *table = static_cast<void **>(frame->results.items[0]->data);
  for (int64_t i = 1; i < frame->results.count; ++i)
    table[i - 1] = frame->results.items[i]->data;
  return nullptr;
}

} // namespace

Reserver::Reserver(nb::object execute, nb::handle tableHandler, nb::list handlers)
    : execute(std::move(execute)), handlers(std::move(handlers)) {
  firstHandlers.append(tableHandler);
  firstHandlers.extend(this->handlers);
}

Reserver::Batch Reserver::makeBatch(const nb::list &donors, nb::list &firstArrays) const {
  static nb::handle consumeName = intern("consume_with_handlers");
  nb::object consume = execute(donors).attr(consumeName);
  firstArrays = nb::borrow<nb::list>(consume(firstHandlers, /*strict=*/false));
  nb::object table = firstArrays[0];
  nb::del(firstArrays[0]);
  // To read the table waits for the program, and so for the donors.
  Buffer buffer;
  if (!buffer.acquire(table.ptr())) {
    table.attr("block_until_ready")();
    throw api::Error("internal error: cannot read the addresses of XLA's arrays");
  }
  const auto *addresses = static_cast<void *const *>(buffer.getData());
  return {std::move(consume), {addresses, addresses + buffer.getShape()[0]}};
}

Reservation Reserver::reserve(const nb::list &donors) {
  Reservation made;
  // Other threads may run meanwhile, and then make batches of their own.
  std::optional<Batch> batch = std::exchange(spare, std::nullopt);
  if (batch)
    made.arrays = nb::borrow<nb::list>(batch->consume(handlers, /*strict=*/false));
  else
    batch = makeBatch(donors, made.arrays);
  auto first = batch->addresses.begin() + ptrdiff_t(batch->taken);
  made.addresses.assign(first, first + ptrdiff_t(made.arrays.size()));
  batch->taken += made.arrays.size();
  if (batch->taken < batch->addresses.size())
    spare.swap(batch);

  // If XLA copied the custom call's results, the model would write to memory that has been freed.
  for (size_t i = 0; !isVerified && i < made.addresses.size(); ++i)
    if (askForAddress(made.arrays[i]) != made.addresses[i])
      throw api::Error("internal error: XLA has moved the arrays that it reserved");
  isVerified = true;
  return made;
}

void bindReserver(nb::module_ &module) {
  module.attr("list_addresses") = nb::capsule(reinterpret_cast<void *>(listAddresses));
  nb::class_<Reserver>(module, "Reserver").def(nb::init<nb::object, nb::handle, nb::list>());
}

} // namespace tencast::python
