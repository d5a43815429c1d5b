// The fields of CPUID and of Arm's ID registers, and Apple's names for them.
#include "llvm/Probes.h"

#include <array>

namespace tencast {
namespace {

constexpr IdRegister basic = {IdRegister::Ecx, 1};
constexpr IdRegister leaf7B = {IdRegister::Ebx, 7};
constexpr IdRegister leaf7C = {IdRegister::Ecx, 7};
constexpr IdRegister leaf7D = {IdRegister::Edx, 7};
constexpr IdRegister leaf7Sub1A = {IdRegister::Eax, 7, 1};
constexpr IdRegister leaf7Sub1D = {IdRegister::Edx, 7, 1};
constexpr IdRegister avx10Version = {IdRegister::Ebx, 0x24};
constexpr IdRegister extended = {IdRegister::Ecx, 0x80000001};
constexpr IdRegister saved = {IdRegister::Xcr0};
constexpr unsigned osxsave = 27;

constexpr auto x86Probes = std::to_array<Probe>({
    {"sse3", basic, 0},
    {"ssse3", basic, 9},
    {"sse4.1", basic, 19},
    {"sse4.2", basic, 20},
    {"movbe", basic, 22},
    {"popcnt", basic, 23},
    {"avx", basic, 28},
    {"avx", basic, osxsave},
    {"avx", saved, 1, 2, 3},
    {"fma", basic, 12},
    {"f16c", basic, 29},
    {"bmi", leaf7B, 3},
    {"avx2", leaf7B, 5},
    {"bmi2", leaf7B, 8},
    {"avx512f", leaf7B, 16},
    {"avx512f", basic, osxsave},
    {"avx512f", saved, 5, 3, 7},
    {"avx512dq", leaf7B, 17},
    {"avx512ifma", leaf7B, 21},
    {"avx512cd", leaf7B, 28},
    {"avx512bw", leaf7B, 30},
    {"avx512vl", leaf7B, 31},
    {"avx512vbmi", leaf7C, 1},
    {"avx512vbmi2", leaf7C, 6},
    {"gfni", leaf7C, 8},
    {"avx512vnni", leaf7C, 11},
    {"avx512bitalg", leaf7C, 12},
    {"avx512vpopcntdq", leaf7C, 14},
    {"avx512fp16", leaf7D, 23},
    {"avxvnni", leaf7Sub1A, 4},
    {"avx512bf16", leaf7Sub1A, 5},
    {"avxifma", leaf7Sub1A, 23},
    {"avxvnniint8", leaf7Sub1D, 4},
    {"avxneconvert", leaf7Sub1D, 5},
    {"avxvnniint16", leaf7Sub1D, 10},
    {"egpr", leaf7Sub1D, 21},
    {"egpr", basic, osxsave},
    {"egpr", saved, 19},
    {"avx10.2", avx10Version, 0, 8, 2},
    {"sahf", extended, 0},
    {"lzcnt", extended, 5},
    {"sse4a", extended, 6},
    {"xop", extended, 11},
    {"fma4", extended, 16},
    {"tbm", extended, 21},
});

constexpr IdRegister pfr0 = {IdRegister::System, 4, 0};
constexpr IdRegister zfr0 = {IdRegister::System, 4, 4};
constexpr IdRegister isar0 = {IdRegister::System, 6, 0};
constexpr IdRegister isar1 = {IdRegister::System, 6, 1};
constexpr IdRegister isar2 = {IdRegister::System, 6, 2};
constexpr IdRegister isar3 = {IdRegister::System, 6, 3};

constexpr auto aarch64Probes = std::to_array<Probe>({
    {"fullfp16", pfr0, 16, 4},
    {"sve", pfr0, 32, 4},
    {"sve2", zfr0, 0, 4},
    {"sve2p1", zfr0, 0, 4, 2},
    {"rdm", isar0, 28, 4},
    {"sha3", isar0, 32, 4}, // Its three-way exclusive or serves any code.
    {"dotprod", isar0, 44, 4},
    {"fp16fml", isar0, 48, 4},
    {"complxnum", isar1, 16, 4},
    {"rcpc-immo", isar1, 20, 4, 2},
    {"fptoint", isar1, 32, 4},
    {"bf16", isar1, 44, 4},
    {"i8mm", isar1, 52, 4},
    {"mops", isar2, 16, 4},
    {"cssc", isar2, 52, 4},
    {"cmpbr", isar2, 52, 4, 2},
    {"faminmax", isar3, 4, 4},
    {"fprcvt", isar3, 28, 4},
});

constexpr Probe askApple(llvm::StringLiteral feature, std::string_view name) {
  return {feature, {.kind = IdRegister::Sysctl, .name = name}, 0};
}

/// macOS starts to save AVX-512's registers when a thread first uses one, so XCR0 cannot tell.
constexpr auto intelMacProbes = [] {
  auto probes = x86Probes;
  for (Probe &probe : probes)
    if (std::string_view(probe.feature) == "avx512f" && probe.source == saved)
      probe = askApple("avx512f", "hw.optional.avx512f");
  return probes;
}();

/// Reading an ID register kills a process there. These names came with macOS 12 and iOS 15.
constexpr auto appleSiliconProbes = std::to_array<Probe>({
    askApple("fullfp16", "hw.optional.arm.FEAT_FP16"),
    askApple("sve", "hw.optional.arm.FEAT_SVE"),
    askApple("sve2", "hw.optional.arm.FEAT_SVE2"),
    askApple("sve2p1", "hw.optional.arm.FEAT_SVE2p1"),
    askApple("rdm", "hw.optional.arm.FEAT_RDM"),
    askApple("sha3", "hw.optional.arm.FEAT_SHA3"),
    askApple("dotprod", "hw.optional.arm.FEAT_DotProd"),
    askApple("fp16fml", "hw.optional.arm.FEAT_FHM"),
    askApple("complxnum", "hw.optional.arm.FEAT_FCMA"),
    askApple("rcpc-immo", "hw.optional.arm.FEAT_LRCPC2"),
    askApple("fptoint", "hw.optional.arm.FEAT_FRINTTS"),
    askApple("bf16", "hw.optional.arm.FEAT_BF16"),
    askApple("i8mm", "hw.optional.arm.FEAT_I8MM"),
    askApple("mops", "hw.optional.arm.FEAT_MOPS"),
    askApple("cssc", "hw.optional.arm.FEAT_CSSC"),
    askApple("cmpbr", "hw.optional.arm.FEAT_CMPBR"),
    askApple("faminmax", "hw.optional.arm.FEAT_FAMINMAX"),
    askApple("fprcvt", "hw.optional.arm.FEAT_FPRCVT"),
});
static_assert(appleSiliconProbes.size() == aarch64Probes.size());

/// Other systems keep the ID registers from a program, and stop one that reads them.
bool showsIdRegisters(const llvm::Triple &triple) {
  return triple.isOSLinux() || triple.isOSFreeBSD() ||
         llvm::is_contained({"", "none", "unknown"}, triple.getOSName());
}

} // namespace

llvm::ArrayRef<Probe> getProbes(const llvm::Triple &triple) {
  if (triple.isX86())
    return triple.isOSDarwin() ? intelMacProbes : x86Probes;
  if (triple.isAArch64() && triple.isOSDarwin())
    return appleSiliconProbes;
  return triple.isAArch64() && showsIdRegisters(triple) ? aarch64Probes : llvm::ArrayRef<Probe>();
}

} // namespace tencast
