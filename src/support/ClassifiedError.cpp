// The class of an error that has a kind.
#include "support/ClassifiedError.h"

namespace tencast {
namespace {

class ClassifiedError : public llvm::ErrorInfo<ClassifiedError, llvm::StringError> {
public:
  explicit ClassifiedError(const ErrorReport &report)
      : ErrorInfo(report.message, llvm::inconvertibleErrorCode()), kind(report.kind) {}
  static inline char ID = 0; // NOLINT(readability-identifier-naming): LLVM looks for this name.

  ErrorKind kind;
};

} // namespace

ErrorReport ErrorReport::take(Error error) {
  ErrorKind kind = ErrorKind::Other;
  llvm::visitErrors(error, [&](const llvm::ErrorInfoBase &part) {
    if (part.isA<ClassifiedError>())
      kind = static_cast<const ClassifiedError &>(part).kind;
  });
  return {llvm::toString(std::move(error)), kind};
}

Error ErrorReport::toError() const { return llvm::make_error<ClassifiedError>(*this); }

Error withKind(ErrorKind kind, Error error) {
  if (!error)
    return error;
  return ErrorReport{llvm::toString(std::move(error)), kind}.toError();
}

} // namespace tencast
