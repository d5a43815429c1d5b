// Between the library's types and errors, and those of Api.h.
#pragma once

#include "api/Api.h"
#include "options/ImportOptions.h"
#include "support/ClassifiedError.h"
#include "support/ComplexTypes.h"
#include "support/Npy.h"

namespace tencast::driver {
class ModelFile;
class Observer;
struct CompileOptions;
struct EntryPoint;
} // namespace tencast::driver

namespace tencast::api {

inline void check(llvm::Error error) {
  if (!error)
    return;
  ErrorReport report = ErrorReport::take(std::move(error));
  throw Error(report.message, report.kind);
}

template <typename T>
T unwrap(Expected<T> value) {
  check(value.takeError());
  return std::move(*value);
}

/// `isComplex` says that the tensor holds pairs.
inline Tensor toTensor(std::string name, HostTensor tensor, bool isComplex = false) {
  return {std::move(name),
          getTypeName(tensor.type, isComplex),
          {tensor.shape.begin(), tensor.shape.end() - isComplex},
          std::move(tensor.data)};
}

/// Complex numbers become pairs.
inline HostTensor toHostTensor(const Tensor &tensor) {
  std::optional<ElementType> part = parseComplexName(tensor.type);
  HostTensor host{part ? *part : *parseElementType(tensor.type), llvm::to_vector<6>(tensor.shape),
                  tensor.data};
  if (part)
    host.shape.push_back(2);
  return host;
}

/// NumPy's name for a byte of no known type.
constexpr std::string_view rawByte = "void8";
/// NumPy's files record only that a narrow type takes a byte. A tensor that was read so gets the
/// type `expected`, if that is narrow.
void resolveType(Tensor &tensor, std::string_view expected);
std::vector<NamedTensor> toNamed(std::vector<Tensor> tensors);

driver::ModelFile openModel(llvm::StringRef path, const CommandOptions &options);
std::vector<driver::Observer *> getObservers(const CommandOptions &options);
/// The options as the compiler and a session keep them.
tencast::Options normalize(tencast::Options options);
/// Of those that mean nothing on the chosen device.
void warnOfIdleOptions(const CommandOptions &options);
driver::CompileOptions getCompileOptions(const std::string &name, const CommandOptions &options);

/// `model` gives the constants their types, and may be null if there are none.
ImportOptions getImportOptions(const tencast::Options &options, const driver::ModelFile *model);
/// Also warns of the options that the model gives no use.
driver::EntryPoint getEntryPoint(const driver::ModelFile &model, const CommandOptions &options);
/// Refuses what a bundle cannot heed, but for dimensions and shapes, which depend on its use.
void checkBundleOptions(llvm::StringRef path, tencast::Options options);

inline std::function<void(llvm::StringRef)> getProgress(const CommandOptions &options) {
  return [progress = options.progress](llvm::StringRef stage) {
    if (progress)
      progress(stage);
  };
}

} // namespace tencast::api
