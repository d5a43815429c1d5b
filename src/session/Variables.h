// The values of a model's own variables, between calls. expr/Variables.h says what those are.
#pragma once

#include "session/Binding.h"

namespace tencast::session {

/// Thread-safe. Several sessions may share one.
class Variables {
public:
  using Outputs = Expected<std::vector<HostTensor>>;
  /// Gives all the outputs of a signature. Those that are variables are dense, and on the host.
  using Call = llvm::function_ref<Outputs(llvm::ArrayRef<Feed>)>;

  /// Makes a call with the variables as further feeds, keeps their new values, and returns the
  /// other outputs. A call that fails changes nothing. One that another overtakes is made again, so
  /// no update is lost, and no lock is held that an interruption or a `fork` could strand.
  Outputs run(const Signature &signature, llvm::ArrayRef<Feed> feeds, Call call);
  /// Gives each variable its initial value.
  void reset();

private:
  using Values = std::map<std::string, HostTensor>;

  /// The state mutex guards the pointer. A variable that is absent holds zeros.
  std::shared_ptr<const Values> current = std::make_shared<Values>();
};

} // namespace tencast::session
