// The table of served triples. LLVM knows many more, for which it would fail or give wrong code.
#include "llvm/Triples.h"

#include "llvm/TargetParser/ARMTargetParser.h"

#include <array>

namespace tencast {
namespace {

using llvm::StringRef;
using llvm::Triple;
using llvm::VersionTuple;

/// Those with ELF and their architecture's usual calling convention. LLVM counts an RTOS that it
/// has never heard of as no system, and so too a misspelt macOS or Windows.
bool isElfSystem(const Triple &triple) {
  return triple.isOSBinFormatELF() && triple.getVendor() != Triple::Apple &&
         triple.getEnvironment() != Triple::MSVC &&
         llvm::is_contained({Triple::Linux, Triple::UnknownOS, Triple::FreeBSD, Triple::NetBSD,
                             Triple::OpenBSD, Triple::DragonFly, Triple::Fuchsia, Triple::Haiku,
                             Triple::Hurd, Triple::LiteOS, Triple::RTEMS, Triple::Solaris},
                            triple.getOS());
}

bool isLinux(const Triple &triple) { return triple.isOSLinux() && triple.isOSBinFormatELF(); }

/// arm64e signs its pointers to functions, so it could not call ours.
bool isApple(const Triple &triple) {
  return triple.isOSBinFormatMachO() && !triple.isArm64e() &&
         triple.getSubArch() != Triple::AArch64SubArch_arm64ec &&
         triple.getArchName() != "x86_64h" &&
         (triple.getOS() == Triple::IOS
              ? triple.getEnvironment() == Triple::UnknownEnvironment ||
                    triple.isSimulatorEnvironment()
              : triple.isMacOSX() && triple.getEnvironment() == Triple::UnknownEnvironment);
}

bool isWindows(const Triple &triple) {
  return triple.isOSBinFormatCOFF() &&
         (triple.isWindowsMSVCEnvironment() || triple.isWindowsGNUEnvironment());
}

bool isWasmHost(const Triple &triple) {
  return triple.isOSBinFormatWasm() &&
         (triple.isOSUnknown() || triple.isOSWASI() || triple.isOSEmscripten());
}

struct Platform {
  Triple::ArchType architecture;
  bool (*hasSystem)(const Triple &);
};

constexpr auto platforms = std::to_array<Platform>({
    {Triple::x86_64, isElfSystem},
    {Triple::x86_64, isApple},
    {Triple::x86_64, isWindows},
    {Triple::x86, isElfSystem},
    {Triple::aarch64, isElfSystem},
    {Triple::aarch64, isApple},
    {Triple::arm, isElfSystem},
    {Triple::thumb, isElfSystem},
    {Triple::riscv32, isElfSystem},
    {Triple::riscv64, isElfSystem},
    {Triple::wasm32, isWasmHost},
    {Triple::hexagon, isElfSystem},
    {Triple::loongarch64, isLinux},
    {Triple::mips64el, isLinux},
});

constexpr llvm::StringLiteral servedTargets =
    "Tencast serves x86-64 (Linux, Android, macOS, Windows), AArch64 (Linux, Android, macOS, iOS), "
    "32-bit Arm and RISC-V (Linux, bare metal), and wasm32, as in x86_64-pc-windows-msvc, "
    "arm64-apple-macos, armv7-linux-gnueabihf, thumbv7em-none-eabihf, riscv32-none-elf or "
    "wasm32-unknown-unknown";

/// Conventions of a served architecture that nothing here can link and run.
bool hasOddAbi(const Triple &triple) {
  if (isArm32(triple) && llvm::ARM::computeTargetABI(triple) != llvm::ARM::ARM_ABI_AAPCS)
    return true;
  return triple.isX32() || triple.isABIN32() ||
         llvm::is_contained({Triple::GNUILP32, Triple::PAuthTest, Triple::GNUF32, Triple::GNUSF,
                             Triple::MuslF32, Triple::MuslSF},
                            triple.getEnvironment());
}

/// Apple's linker warns of an object with no version, and of one for a later system than the
/// program's. So the default is as old as any toolchain in use still links for.
Expected<Triple> spellForApple(const Triple &triple) {
  bool isMac = triple.isMacOSX();
  VersionTuple version = triple.getOSVersion();
  if (version.getMajor() == 0)
    version = isMac ? VersionTuple(10, 9) : VersionTuple(9, 0);
  else if (isMac && !triple.getMacOSXVersion(version))
    return makeError("'{0}' names no version of macOS; try {1}-apple-macos11", triple.str(),
                     triple.getArchName());
  // A load command has 16 bits for the major number, and 8 for each of the others.
  if (version.getMajor() > UINT16_MAX || version.getMinor().value_or(0) > UINT8_MAX ||
      version.getSubminor().value_or(0) > UINT8_MAX)
    return makeError("the version in '{0}' is too large", triple.str());
  // No iPhone has an x86.
  bool isSimulator = !isMac && (triple.isSimulatorEnvironment() || triple.isX86());
  auto spell = [&](const std::string &number) {
    std::string system = (isMac ? "macos" : "ios") + number + (isSimulator ? "-simulator" : "");
    return Triple((triple.isX86() ? "x86_64-apple-" : "arm64-apple-") + system);
  };
  // LLVM knows the first release for arm64 only under this spelling, and not for "darwin".
  version = std::max(version, spell("").getMinimumSupportedOSVersion());
  std::string number = llvm::formatv("{0}.{1}", version.getMajor(), version.getMinor().value_or(0));
  if (version.getSubminor().value_or(0) != 0)
    number += "." + std::to_string(*version.getSubminor());
  return spell(number);
}

} // namespace

Expected<Triple> getServedTriple(StringRef name) {
  Triple triple(Triple::normalize(name));
  // Debian and Android name no architecture in the triple of their ARMv7 ports.
  if (isArm32(triple) && triple.getSubArch() == Triple::NoSubArch && triple.isOSLinux() &&
      (triple.isHardFloatABI() || triple.isAndroid()))
    triple.setArchName(triple.isThumb() ? "thumbv7" : "armv7");
  bool isServed = llvm::any_of(platforms, [&](const Platform &platform) {
    return platform.architecture == triple.getArch() && platform.hasSystem(triple);
  });
  if (!isServed || hasOddAbi(triple))
    return makeError("cannot compile for '{0}'. {1}", name, servedTargets);
  return triple.isOSDarwin() ? spellForApple(triple) : triple;
}

StringRef getBaselineCpu(const Triple &triple) {
  if (triple.isOSDarwin() && triple.isX86())
    return triple.isMacOSX() && triple.isMacOSXVersionLT(10, 12) ? "core2" : "penryn";
  if (triple.isOSDarwin())
    return triple.isTargetMachineMac() ? "apple-m1" : "apple-a7";
  if (triple.isX86())
    return triple.isArch64Bit() ? "x86-64" : "pentium4";
  if (triple.isRISCV())
    return triple.isArch64Bit() ? "generic-rv64" : "generic-rv32";
  // Android requires NEON, and nearly every ARMv7 board has it.
  if (isArm32(triple) && triple.isOSLinux() && (triple.isHardFloatABI() || triple.isAndroid()) &&
      llvm::ARM::parseArch(triple.getArchName()) == llvm::ARM::ArchKind::ARMV7A)
    return "armv7-a+simd";
  // The generic CPU of these architectures has no FPU.
  if (triple.isHardFloatABI() && (triple.getSubArch() == Triple::ARMSubArch_v8m_mainline ||
                                  triple.getSubArch() == Triple::ARMSubArch_v8_1m_mainline))
    return llvm::ARM::getArchName(llvm::ARM::parseArch(triple.getArchName()));
  bool needsModel =
      triple.isArmMClass() || (isArm32(triple) && triple.isHardFloatABI() &&
                               llvm::ARM::parseArchVersion(triple.getArchName()) == 6);
  return needsModel ? llvm::ARM::getARMCPUForArch(triple) : "generic";
}

} // namespace tencast
