// Errors that carry a message for the user.
#pragma once

#include "llvm/Support/Error.h"
#include "llvm/Support/FormatVariadic.h"

namespace tencast {

using llvm::Error;
using llvm::Expected;

/// How the message of a failure starts that is the compiler's fault, whatever the input.
constexpr llvm::StringLiteral internalError = "internal error";

/// An error whose text is `llvm::formatv(format, arguments...)`.
template <typename... Arguments>
Error makeError(const char *format, Arguments &&...arguments) {
  return llvm::createStringError(
      llvm::formatv(format, std::forward<Arguments>(arguments)...).str());
}

/// Puts "`where`: " before the error's message.
inline Error withContext(const llvm::Twine &where, Error error) {
  if (!error)
    return error;
  return llvm::createStringError(where + ": " + llvm::toString(std::move(error)));
}

} // namespace tencast

/// Returns from the function if `expression`, an Error, is a failure.
#define TENCAST_CHECK(expression)                                                                  \
  do {                                                                                             \
    if (::llvm::Error checked = (expression))                                                      \
      return checked;                                                                              \
  } while (false)

#define TENCAST_PASTE_TOKENS(a, b) a##b
#define TENCAST_PASTE(a, b) TENCAST_PASTE_TOKENS(a, b)

/// Assigns the value of `expression`, an Expected, to `declaration`, or returns its error.
#define TENCAST_TRY(declaration, expression)                                                       \
  TENCAST_TRY_AS(TENCAST_PASTE(tried, __LINE__), declaration, expression)
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are declarations.
#define TENCAST_TRY_AS(name, declaration, expression)                                              \
  auto name = (expression);                                                                        \
  if (!name)                                                                                       \
    return name.takeError();                                                                       \
  declaration = std::move(*name)
// NOLINTEND(bugprone-macro-parentheses)
