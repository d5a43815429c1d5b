// Between the library's types and errors, and those of Api.h.
#pragma once

#include "api/Api.h"
#include "support/HostTensor.h"
#include "support/RegisterAllocation.h"
#include "support/Signature.h"

namespace tencast::driver {
class Model;
class Observer;
struct CompileOptions;
struct EntryPoint;
} // namespace tencast::driver

namespace tencast::api {

inline void check(llvm::Error error) {
  if (error)
    throw Error(llvm::toString(std::move(error)));
}

template <typename T>
T unwrap(Expected<T> value) {
  check(value.takeError());
  return std::move(*value);
}

inline Tensor toTensor(std::string name, HostTensor tensor) {
  return {std::move(name),
          getInfo(tensor.type).name,
          {tensor.shape.begin(), tensor.shape.end()},
          std::move(tensor.data)};
}

inline HostTensor toHostTensor(const Tensor &tensor) {
  return {*parseElementType(tensor.type), llvm::to_vector<6>(tensor.shape), tensor.data};
}

/// NumPy's name for a byte of no known type.
constexpr std::string_view rawByte = "void8";

driver::Model openModel(llvm::StringRef path, const Options &options);
std::vector<driver::Observer *> getObservers(const Options &options);
RegisterAllocation getAllocation(const Options &options);
driver::CompileOptions getCompileOptions(const std::string &name, const Options &options);

/// `model` gives the constants their types, and may be null if there are none.
ShapeOptions getShapeOptions(const Options &options, const driver::Model *model);
/// Also warns of the options that the model gives no use.
driver::EntryPoint getEntryPoint(const driver::Model &model, const Options &options);
void checkBundleOptions(llvm::StringRef path, const Options &options);

inline std::function<void(llvm::StringRef)> getProgress(const Options &options) {
  return [progress = options.progress](llvm::StringRef stage) {
    if (progress)
      progress(stage);
  };
}

} // namespace tencast::api
