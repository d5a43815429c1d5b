// Errors that carry their kind. `withContext` keeps only the message.
#pragma once

#include "support/Error.h"
#include "support/ErrorKind.h"

namespace tencast {

/// All that is known of an error, in a form that can be copied.
struct ErrorReport {
  static ErrorReport take(Error error);
  Error toError() const;

  std::string message;
  ErrorKind kind = ErrorKind::Other;
};

/// Success stays success.
Error withKind(ErrorKind kind, Error error);

} // namespace tencast
