// Reads a target's numbers from LLVM's description of its CPU.
#include "llvm/Target.h"

#include "support/StateMutex.h"
#include "llvm/CpuNames.h"
#include "llvm/Probes.h"
#include "llvm/Triples.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/TargetParser/AArch64TargetParser.h"
#include "llvm/TargetParser/ARMTargetParser.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/RISCVISAInfo.h"
#include "llvm/TargetParser/RISCVTargetParser.h"
#include "llvm/TargetParser/SubtargetFeature.h"

#include <array>
#include <mutex>

namespace tencast {
namespace {

using llvm::StringRef;
using llvm::Triple;

/// The first row whose architecture and feature a CPU has describes it.
struct VectorUnit {
  Triple::ArchType architecture;
  llvm::StringLiteral feature;
  int64_t bytes;
  int64_t registers;
  bool hasMaskedMemory;
};

constexpr auto vectorUnits = std::to_array<VectorUnit>({
    {Triple::x86_64, "+avx512vl,+avx512bw,+avx512dq", 64, 32, true},
    {Triple::x86_64, "+avx2", 32, 16, true},
    {Triple::x86_64, "+sse2", 16, 16, false},
    {Triple::aarch64, "+neon", 16, 32, false},
    {Triple::arm, "+neon", 16, 16, false},
    {Triple::thumb, "+neon", 16, 16, false},
    {Triple::wasm32, "+simd128", 16, 16, false},
});
constexpr VectorUnit scalarUnit = {Triple::UnknownArch, "", 4, 16, false};

constexpr auto linuxTriples =
    std::to_array<llvm::StringLiteral>({"x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"});

Expected<std::unique_ptr<llvm::MCSubtargetInfo>> createInfo(const Triple &triple, StringRef cpu,
                                                            StringRef features) {
  initializeLLVMTargets();
  std::string reason;
  const llvm::Target *backEnd = llvm::TargetRegistry::lookupTarget(triple, reason);
  if (!backEnd)
    return makeError("cannot compile for '{0}': this build's LLVM lacks it", triple.str());
  // LLVM prints a warning for an unknown CPU, so ask before naming it.
  std::unique_ptr<llvm::MCSubtargetInfo> baseline(backEnd->createMCSubtargetInfo(triple, "", ""));
  StringRef processor = getProcessor(triple, cpu);
  if (!cpu.empty() && !baseline->isCPUStringValid(processor))
    return makeError("unknown CPU '{0}' for {1}; try native, x86-64-v3, cortex-a76, cortex-m4 with "
                     "--target thumbv7em-none-eabihf, or rv32imac with --target riscv32-none-elf",
                     processor, triple.str());
  if (triple.isRISCV() && !cpu.empty() && !llvm::RISCV::parseCPU(processor, triple.isArch64Bit()))
    return makeError("the CPU '{0}' is not one of {1}", cpu, triple.getArchName());
  return std::unique_ptr<llvm::MCSubtargetInfo>(
      backEnd->createMCSubtargetInfo(triple, processor, features));
}

/// LLVM takes about a millisecond to expand a list of features, and every targeted pass asks again.
Expected<const llvm::MCSubtargetInfo *> describe(const Triple &triple, StringRef cpu,
                                                 StringRef features) {
  // A compilation may still be running as the process exits.
  static auto &known = *new llvm::StringMap<std::unique_ptr<llvm::MCSubtargetInfo>>;
  std::string key = llvm::formatv("{0}\n{1}\n{2}", triple.str(), cpu, features);
  {
    std::scoped_lock lock(getStateMutex());
    if (auto found = known.find(key); found != known.end())
      return found->second.get();
  }
  TENCAST_TRY(auto info, createInfo(triple, cpu, features));
  std::scoped_lock lock(getStateMutex());
  return known.try_emplace(key, std::move(info)).first->second.get();
}

std::string readHostFeatures() {
  std::vector<std::string> features;
  for (const auto &feature : llvm::sys::getHostCPUFeatures())
    features.push_back((feature.second ? "+" : "-") + feature.first().str());
  llvm::sort(features);
  return llvm::join(features, ",");
}

Expected<Triple> findTriple(StringRef cpu) {
  Triple host(llvm::sys::getProcessTriple());
  auto knowsCpu = [&](const Triple &triple) {
    if (cpu.starts_with("armv"))
      return triple.isAArch64() && llvm::AArch64::parseArch(cpu);
    return !llvm::errorToBool(describe(triple, cpu, "").takeError());
  };
  if (cpu.empty() || cpu == "native" || knowsCpu(host))
    return host;
  for (StringRef other : linuxTriples)
    if (knowsCpu(Triple(other)))
      return Triple(other);
  if (cpu.starts_with("armv"))
    return makeError("'{0}' is no architecture of AArch64; for 32-bit Arm, also give a target such "
                     "as armv7-linux-gnueabihf or arm-none-eabihf",
                     cpu);
  return host;
}

/// This machine's CPU by a name that means the same on any other. A virtual machine may hide some
/// of what its model of x86 has.
std::string spellHostCpu() {
  const Target &host = Target::getHost();
  Triple triple(host.triple);
  if (!triple.isX86())
    return host.cpu;
  const llvm::MCSubtargetInfo *model = llvm::cantFail(describe(triple, host.cpu, ""));
  llvm::SetVector<StringRef> differences;
  for (const Probe &probe : getProbes(triple))
    if (std::string flag = ("+" + probe.feature).str();
        model->checkFeatures(flag) != host.has(flag))
      differences.insert(probe.feature);
  std::string name = host.cpu;
  for (StringRef feature : differences)
    name += (host.has(("+" + feature).str()) ? "+" : "+no") + feature.str();
  return name;
}

/// Extensions that LLVM would accept on a core that cannot have them.
Error checkArmExtensions(const Target &target, const Triple &triple) {
  using llvm::ARM::ArchKind;
  ArchKind architecture = llvm::ARM::parseArch(triple.getArchName());
  bool isBaseline = architecture == ArchKind::ARMV6M || architecture == ArchKind::ARMV8MBaseline;
  bool isOld = !triple.isArmMClass() && llvm::ARM::parseArchVersion(triple.getArchName()) < 7;
  const char *extension = nullptr;
  if (target.has("+mve") && architecture != ArchKind::ARMV8_1MMainline)
    extension = "Helium";
  else if (target.has("+neon") && (triple.isArmMClass() || isOld))
    extension = "NEON";
  else if (target.has("+d32") && triple.isArmMClass())
    extension = "an FPU with 32 registers";
  else if (target.has("+fpregs") && isBaseline)
    extension = "an FPU";
  else if (target.has("+dsp") && isBaseline)
    extension = "the DSP extension";
  else if (target.has("+hwdiv-arm") && (triple.isArmMClass() || isOld))
    extension = "Arm's division";
  if (extension)
    return makeError("the CPU '{0}' cannot have {1}; leave that feature out", target.cpu,
                     extension);
  if (triple.isHardFloatABI() && !target.has("+vfp2sp") && !target.has("+mve"))
    return makeError("{0} passes floats in registers, and the CPU '{1}' has no FPU; name another "
                     "CPU, or end the target in -eabi",
                     triple.str(), target.cpu);
  return Error::success();
}

/// Fails unless the CPU has what the triple and the generated code take for granted.
Error checkCpu(const Target &target, const Triple &triple) {
  if (((triple.getArch() == Triple::x86_64 || triple.isLoongArch()) && !target.has("+64bit")) ||
      (triple.isMIPS() && target.cpu != "generic" && !target.has("+mips64")))
    return makeError("the CPU '{0}' cannot run this target's 64-bit code; try {1}", target.cpu,
                     getBaselineCpu(triple));
  // The x87 keeps more bits than a float has, which breaks the math functions' rounding.
  if (triple.isX86() && !target.has("+sse2"))
    return makeError("the CPU '{0}' lacks SSE2, which Tencast's code needs; try {1}", target.cpu,
                     getBaselineCpu(triple));
  if (triple.isAArch64() && !target.has("+neon"))
    return makeError("the CPU '{0}' lacks NEON, which Tencast's code for AArch64 needs",
                     target.cpu);
  if (triple.isRISCV64() && triple.isOSLinux() && !target.has("+d"))
    return makeError("{0} passes floats in registers, and the CPU '{1}' lacks the D extension; try "
                     "rv64gc",
                     triple.str(), target.cpu);
  if (triple.isRISCV()) {
    // LLVM aborts on extensions that exclude each other.
    std::vector<std::string> extensions;
    const llvm::MCSubtargetInfo *info =
        llvm::cantFail(describe(triple, target.cpu, target.features));
    for (const llvm::SubtargetFeatureKV &feature : info->getEnabledProcessorFeatures())
      extensions.push_back(std::string("+") + feature.Key);
    return withContext(
        "the CPU '" + target.cpu + "' is not possible",
        llvm::RISCVISAInfo::parseFeatures(triple.getArchPointerBitWidth(), extensions).takeError());
  }
  return isArm32(triple) ? checkArmExtensions(target, triple) : Error::success();
}

bool hasVectorFma(const Target &target, const Triple &triple) {
  if (isArm32(triple))
    return target.has("+neon,+vfp4");
  if (triple.isWasm())
    return target.has("+relaxed-simd");
  return triple.isX86() ? target.has("+fma") : triple.isAArch64();
}

} // namespace

void initializeLLVMTargets() {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeAllTargetInfos();
    llvm::InitializeAllTargets();
    llvm::InitializeAllTargetMCs();
    llvm::InitializeAllAsmPrinters();
    llvm::InitializeAllAsmParsers();
  });
}

Expected<Target> Target::get(StringRef tripleName, StringRef cpu) {
  StringRef base = cpu.split('+').first;
  StringRef modifiers = cpu.drop_front(base.size());
  TENCAST_TRY(Triple triple, tripleName.empty() ? findTriple(base) : getServedTriple(tripleName));
  bool isNative = base == "native" || (base.empty() && tripleName.empty());
  if (isNative && triple.getArch() != Triple(llvm::sys::getProcessTriple()).getArch())
    return makeError("the CPU 'native' is this machine's, not one of {0}; name a CPU",
                     triple.str());
  Target target;
  if (isNative && modifiers.empty()) {
    // In a virtual machine, each question to the CPU is a trap.
    static const auto &native = *new std::pair(llvm::sys::getHostCPUName(), readHostFeatures());
    std::tie(target.cpu, target.features) = native;
  } else {
    target.cpu = isNative ? spellHostCpu() : (base.empty() ? getBaselineCpu(triple) : base).str();
    target.cpu += modifiers;
    TENCAST_TRY(const llvm::MCSubtargetInfo *model, describe(triple, target.cpu, ""));
    auto isFeature = [&](StringRef name) {
      return llvm::any_of(model->getAllProcessorFeatures(),
                          [&](const llvm::SubtargetFeatureKV &row) { return name == row.Key; });
    };
    TENCAST_TRY(target.features, parseFeatures(triple, target.cpu, isFeature));
  }
  target.triple = triple.str();

  TENCAST_TRY(const llvm::MCSubtargetInfo *info, describe(triple, target.cpu, target.features));
  TENCAST_CHECK(checkCpu(target, triple));
  const auto *found = llvm::find_if(vectorUnits, [&](const VectorUnit &unit) {
    return unit.architecture == triple.getArch() && info->checkFeatures(unit.feature);
  });
  const VectorUnit &unit = found == vectorUnits.end() ? scalarUnit : *found;
  target.vectorBytes = unit.bytes;
  target.vectorRegisters = unit.registers;
  target.hasMaskedMemory = unit.hasMaskedMemory;
  target.hasFma = hasVectorFma(target, triple);
  return target;
}

Expected<std::vector<Target>> Target::getVariants(StringRef triple, StringRef cpus) {
  std::vector<Target> targets;
  for (StringRef cpu : llvm::split(cpus, ',')) {
    if (cpu.trim().empty() && !cpus.empty())
      return makeError("the list of CPUs '{0}' has an empty name", cpus);
    TENCAST_TRY(Target target, get(triple, cpu.trim()));
    if (llvm::any_of(targets, [&](const Target &other) { return other.cpu == target.cpu; }))
      return makeError("the list of CPUs '{0}' names {1} twice", cpus, target.cpu);
    if (!targets.empty() && tencast::getProbes(Triple(target.triple)).empty())
      return makeError("a program for {0} cannot find out its CPU; compile a bundle for each",
                       target.triple);
    if (!targets.empty() && target.triple != targets.front().triple)
      return makeError("the CPUs {0} and {1} have different architectures; compile a bundle for "
                       "each",
                       targets.front().cpu, target.cpu);
    // Of two that a program cannot tell apart, the one named first stays ahead.
    auto getRank = [](const Target &variant) {
      return std::pair(variant.vectorBytes, variant.getProbes().size());
    };
    targets.insert(std::ranges::upper_bound(targets, getRank(target), std::greater(), getRank),
                   target);
  }
  return targets;
}

bool Target::has(StringRef feature) const {
  return llvm::cantFail(describe(Triple(triple), cpu, features))->checkFeatures(feature);
}

Target Target::getBaseline() const {
  Triple parsed(triple);
  bool isExtensible = parsed.isX86() || parsed.isAArch64();
  return isExtensible ? llvm::cantFail(get(triple, getBaselineCpu(parsed))) : *this;
}

std::vector<const Probe *> Target::getProbes() const {
  Triple parsed(triple);
  const llvm::MCSubtargetInfo *info = llvm::cantFail(describe(parsed, cpu, features));
  const llvm::MCSubtargetInfo *given = llvm::cantFail(describe(parsed, getBaselineCpu(parsed), ""));
  std::vector<const Probe *> probes;
  for (const Probe &probe : tencast::getProbes(parsed))
    if (std::string flag = ("+" + probe.feature).str();
        info->checkFeatures(flag) && !given->checkFeatures(flag))
      probes.push_back(&probe);
  return probes;
}

const Target &Target::getHost() {
  static const Target host = llvm::cantFail(get("", "native"));
  return host;
}

Error Target::checkRunsOnHost() const {
  const Target &host = getHost();
  if (triple == host.triple && cpu == host.cpu && features == host.features)
    return Error::success();
  if (Triple(triple).getArch() != Triple(host.triple).getArch() ||
      Triple(triple).getObjectFormat() != Triple(host.triple).getObjectFormat())
    return makeError("it was compiled for {0}, and this machine is {1}", triple, host.triple);

  TENCAST_CHECK(describe(Triple(triple), cpu, features).takeError());
  llvm::StringMap<bool> present = llvm::sys::getHostCPUFeatures();
  llvm::SetVector<StringRef> missing;
  for (const Probe *probe : getProbes())
    if (auto found = present.find(probe->feature); found != present.end() && !found->second)
      missing.insert(probe->feature);
  if (missing.empty())
    return Error::success();
  return makeError("it was compiled for the CPU {0}, and this machine lacks {1}", cpu,
                   llvm::join(missing, ", "));
}

} // namespace tencast
