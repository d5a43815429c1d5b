// Shared by sessions and the debugging tools.
#include "session/Materialize.h"

#include "support/SideTask.h"

namespace tencast::session {

Expected<Materialized> materialize(bundle::Parts &parts, const MaterializeOptions &options) {
  TENCAST_TRY(Pages constants, Pages::allocate(parts.symbols.constantsSize));
  llvm::StringRef weights(constants.getData(), parts.symbols.constantsSize);
  if (options.progress)
    options.progress("writing weights");
  SideTask writer;
  TENCAST_CHECK(writer.start(options.mayOverlap, [&]() -> Error {
    TENCAST_CHECK(parts.writeConstants(constants.getData()));
    if (options.onWeights)
      options.onWeights(weights);
    return Error::success();
  }));
  if (options.progress)
    options.progress("generating code");
  TENCAST_TRY(native::Object object, bundle::emitObject(std::move(parts.code), parts.symbols));
  TENCAST_CHECK(writer.wait());
  TENCAST_TRY(std::string library, object::linkSharedLibrary(object.bytes));
  return Materialized{std::move(constants), std::move(library)};
}

} // namespace tencast::session
