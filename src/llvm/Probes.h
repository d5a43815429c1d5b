// How running code finds out which instructions its CPU has.
#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/TargetParser/Triple.h"

#include <string_view>

namespace tencast {

/// Where a CPU describes itself.
struct IdRegister {
  enum Kind : uint8_t {
    Eax, ///< These four are results of CPUID, and count as 0 in a leaf that the CPU lacks.
    Ebx,
    Ecx,
    Edx,
    Xcr0,   ///< The registers that the operating system saves. Needs OSXSAVE.
    System, ///< AArch64's S3_0_C0_C`leaf`_`subleaf`. Linux emulates the read from 4.11 on.
    Sysctl, ///< Apple's `sysctlbyname` of `name`. It counts as 0 if the system lacks the name.
  };
  Kind kind;
  uint32_t leaf = 0;
  uint32_t subleaf = 0;
  std::string_view name = {};

  auto operator<=>(const IdRegister &) const = default;
};

/// A CPU that has `feature` has at least `minimum` in a field of `source`.
struct Probe {
  llvm::StringLiteral feature; ///< LLVM's name.
  IdRegister source;
  unsigned shift;
  unsigned width = 1;
  unsigned minimum = 1;
};

/// For the features that LLVM may use in our code, beyond the architecture's baseline. Those for
/// ciphers and operating systems are left out: one model of CPU may come with and without them.
/// A row may be read only once the earlier rows of its feature have passed. Empty for a
/// target whose programs cannot ask.
llvm::ArrayRef<Probe> getProbes(const llvm::Triple &triple);

} // namespace tencast
